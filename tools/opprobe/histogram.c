#include "tools/opprobe/histogram.h"

#include <inttypes.h>
#include <math.h>

#include "cli/cli.h"
#include "libutil/array.h"

/* Added to an exponent, this makes it positive, so that a bucket's rank has the value's sign. */
#define EXPONENT_BIAS 1100
#define BAR_WIDTH 40
/* Longer runs of empty buckets are left out. */
#define LONGEST_GAP 4

void histogram_free(struct histogram *histogram)
{
    op_table_free(&histogram->buckets);
}

void histogram_add(struct histogram *histogram, long double value, bool fractional)
{
    int exponent;
    frexpl(value, &exponent);
    int64_t rank = OP_COMPARE(value, 0) * (exponent + EXPONENT_BIAS);
    if (op_table_add(&histogram->buckets, (uint64_t)rank, 0, 1))
        op_die("out of memory");
    histogram->least = histogram->count ? OP_MIN(histogram->least, value) : value;
    histogram->most = histogram->count ? OP_MAX(histogram->most, value) : value;
    histogram->sum += value;
    histogram->count++;
    histogram->fractional |= fractional;
}

struct bucket {
    int64_t rank;
    uint64_t count;
    long double low, high; /* for floats, the one further from zero is not included */
};

static struct bucket bucket_of(const struct histogram *histogram, int64_t rank)
{
    struct bucket bucket = {rank, op_table_get(&histogram->buckets, (uint64_t)rank, 0), 0, 0};
    if (!rank)
        return bucket;
    long double inner = ldexpl(1, (int)llabs(rank) - EXPONENT_BIAS - 1);
    long double outer = 2 * inner - !histogram->fractional;
    bucket.low = rank > 0 ? inner : -outer;
    bucket.high = rank > 0 ? outer : -inner;
    return bucket;
}

static int compare_buckets(const void *left, const void *right)
{
    return OP_COMPARE(((const struct bucket *)left)->rank, ((const struct bucket *)right)->rank);
}

/* Returns the buckets that are not empty, in order. The caller frees them. */
static struct bucket *sorted_buckets(const struct histogram *histogram)
{
    struct bucket *buckets = op_must(calloc(histogram->buckets.count + 1, sizeof *buckets));
    size_t count = 0, position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&histogram->buckets, &position));)
        buckets[count++] = bucket_of(histogram, (int64_t)entry->a);
    qsort(buckets, count, sizeof *buckets, compare_buckets);
    return buckets;
}

static int digits(const struct histogram *histogram)
{
    return histogram->fractional ? 6 : 20;
}

static void print_bucket(const struct histogram *histogram, struct bucket bucket, uint64_t largest,
                         int width, FILE *output)
{
    fprintf(output, "  %*.*Lg .. %-*.*Lg %12" PRIu64, width, digits(histogram), bucket.low, width,
            digits(histogram), bucket.high, bucket.count);
    uint64_t length = (bucket.count * BAR_WIDTH + largest - 1) / largest;
    for (uint64_t i = 0; i < length; i++)
        fputs(i ? "#" : " #", output);
    fputc('\n', output);
}

void histogram_print(const struct histogram *histogram, FILE *output)
{
    fprintf(output, "  count %" PRIu64, histogram->count);
    if (histogram->count)
        fprintf(output, ", min %.*Lg, mean %.*Lg, max %.*Lg", digits(histogram), histogram->least,
                histogram->fractional ? 6 : 12, histogram->sum / histogram->count,
                digits(histogram), histogram->most);
    fputc('\n', output);

    struct bucket *buckets = sorted_buckets(histogram);
    uint64_t largest = 1;
    int width = histogram->fractional ? 12 : 1;
    for (size_t i = 0; i < histogram->buckets.count; i++) {
        largest = OP_MAX(largest, buckets[i].count);
        long double longer = buckets[i].rank < 0 ? buckets[i].low : buckets[i].high;
        width = OP_MAX(width, snprintf(NULL, 0, "%.*Lg", digits(histogram), longer));
    }
    for (size_t i = 0; i < histogram->buckets.count; i++) {
        int64_t rank = buckets[i].rank, previous = i ? buckets[i - 1].rank : rank;
        for (int64_t empty = previous + 1; empty < rank && rank - previous <= LONGEST_GAP; empty++)
            print_bucket(histogram, bucket_of(histogram, empty), largest, width, output);
        print_bucket(histogram, buckets[i], largest, width, output);
    }
    free(buckets);
}

static json_t *json_of(const struct histogram *histogram, long double value)
{
    if (!histogram->count)
        return json_null();
    if (!histogram->fractional && value <= INT64_MAX && value >= INT64_MIN)
        return json_integer((json_int_t)value);
    return isfinite((double)value) ? json_real((double)value) : json_null();
}

json_t *histogram_json(const struct histogram *histogram)
{
    json_t *list = op_must(json_array());
    struct bucket *buckets = sorted_buckets(histogram);
    for (size_t i = 0; i < histogram->buckets.count; i++)
        json_array_append_new(list,
                              json_pack("{so so sI}", "low", json_of(histogram, buckets[i].low),
                                        "high", json_of(histogram, buckets[i].high), "count",
                                        (json_int_t)buckets[i].count));
    free(buckets);
    json_t *mean = histogram->count ? json_real((double)(histogram->sum / histogram->count)) : NULL;
    return op_must(json_pack("{sI so so? so so}", "count", (json_int_t)histogram->count, "min",
                             json_of(histogram, histogram->least), "mean", mean, "max",
                             json_of(histogram, histogram->most), "buckets", list));
}
