/* Samples the whole system at 50 kHz, and prints what the rings and kallsyms cost their reader. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#include "libkernel/perf/sampler.h"
#include "libkernel/symbols/kallsyms.h"
#include "libutil/clock.h"

struct totals {
    uint64_t samples, lost;
};

static void count(void *context, const struct op_record *record)
{
    struct totals *totals = context;
    totals->samples += record->type == OP_RECORD_SAMPLE;
    totals->lost += record->type == OP_RECORD_LOST ? record->lost.count : 0;
}

static double cpu_time(void)
{
    return (double)op_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

int main(void)
{
    struct op_kallsyms *names;
    struct op_kallsyms_options everything = {.root = open("/", O_RDONLY), .kinds = OP_KSYMBOL_ALL};
    double start = cpu_time();
    op_kallsyms_load(&everything, &names);
    double kallsyms = cpu_time() - start;
    op_kallsyms_destroy(names);

    struct op_record_source *source;
    struct op_error error;
    if (op_sampler_open(&(struct op_sampler_options){.frequency = 50000}, &source, &error)) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    struct totals totals = {0};
    double draining = 0;
    source->set_sampling(source, true);
    for (uint64_t end = op_now() + 4 * OP_SECOND; op_now() < end;) {
        poll(&(struct pollfd){source->samples_fd, POLLIN, 0}, 1, 1000);
        start = cpu_time();
        source->drain(source, UINT64_MAX, count, &totals);
        draining += cpu_time() - start;
    }
    source->destroy(source);
    printf("%f %llu %f\n", draining / (double)totals.samples, (unsigned long long)totals.lost,
           kallsyms / 1e9);
    return 0;
}
