#include "libquery/times.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/text.h"

/* Each take_ function steps over what it accepts. */
static bool take_one_of(const char **text, const char *letters)
{
    if (!**text || !strchr(letters, **text))
        return false;
    ++*text;
    return true;
}

static bool take_number(const char **text, int least_digits, int most_digits, int most, int *value)
{
    int digits = 0;
    for (*value = 0; digits < most_digits && isdigit((unsigned char)**text); digits++)
        *value = *value * 10 + *(*text)++ - '0';
    return digits >= least_digits && *value <= most;
}

static uint64_t take_fraction(const char **text)
{
    uint64_t nanoseconds = 0;
    if (take_one_of(text, ".,"))
        for (uint64_t unit = OP_SECOND / 10; isdigit((unsigned char)**text); unit /= 10)
            nanoseconds += unit * (uint64_t)(*(*text)++ - '0');
    return nanoseconds;
}

static bool take_date(const char **text, struct tm *date)
{
    if (!take_number(text, 4, 4, 2500, &date->tm_year))
        return false;
    bool dashes = take_one_of(text, "-");
    if (!take_number(text, 2, 2, 12, &date->tm_mon) || take_one_of(text, "-") != dashes ||
        !take_number(text, 2, 2, 31, &date->tm_mday))
        return false;
    date->tm_year -= 1900;
    date->tm_mon--;
    struct tm normal = *date;
    timegm(&normal);
    return normal.tm_mon == date->tm_mon; /* not the 30th of February */
}

static bool take_clock(const char **text, struct tm *date, uint64_t *fraction)
{
    if (!take_number(text, 1, 2, 24, &date->tm_hour))
        return false;
    int *fields[] = {&date->tm_min, &date->tm_sec};
    for (int i = 0; i < 2 && (take_one_of(text, ":") || isdigit((unsigned char)**text)); i++)
        if (!take_number(text, 2, 2, 59 + i, fields[i]))
            return false;
    *fraction = take_fraction(text);
    return date->tm_hour < 24 || !(date->tm_min || date->tm_sec);
}

struct zone {
    bool local;
    int east; /* seconds */
};

/* The zone must be all that is left of the text. */
static bool parse_zone(const char *text, struct zone *zone)
{
    text += strspn(text, " ");
    *zone = (struct zone){.local = !*text};
    if (!*text || strcasecmp(text, "Z") == 0 || strcasecmp(text, "UTC") == 0)
        return true;
    int sign = *text == '-' ? -1 : 1;
    int hours, minutes = 0;
    if (!take_one_of(&text, "+-") || !take_number(&text, 2, 2, 23, &hours))
        return false;
    if ((take_one_of(&text, ":") || *text) && !take_number(&text, 2, 2, 59, &minutes))
        return false;
    zone->east = sign * (hours * 3600 + minutes * 60);
    return !*text;
}

static uint64_t to_time(struct tm date, uint64_t fraction, struct zone zone)
{
    date.tm_isdst = -1;
    time_t seconds = zone.local ? mktime(&date) : timegm(&date) - zone.east;
    return seconds < 0 ? 0 : (uint64_t)seconds * OP_SECOND + fraction;
}

static bool parse_iso(const char *text, uint64_t *time)
{
    struct tm date = {0};
    struct zone zone;
    uint64_t fraction = 0;
    if (!take_date(&text, &date) ||
        (take_one_of(&text, "Tt ") && !take_clock(&text, &date, &fraction)) ||
        !parse_zone(text, &zone))
        return false;
    *time = to_time(date, fraction, zone);
    return true;
}

static bool parse_time_of_day(const char *text, uint64_t now, uint64_t after, uint64_t *time)
{
    struct tm date = {0}, day;
    struct zone zone;
    uint64_t fraction;
    if (!strchr(text, ':') || !take_clock(&text, &date, &fraction) || !parse_zone(text, &zone))
        return false;
    time_t seconds = (time_t)((after ? after : now) / OP_SECOND) + zone.east;
    if (!(zone.local ? localtime_r(&seconds, &day) : gmtime_r(&seconds, &day)))
        return false;
    date.tm_year = day.tm_year;
    date.tm_mon = day.tm_mon;
    date.tm_mday = day.tm_mday;
    *time = to_time(date, fraction, zone);
    if (after ? *time <= after : *time > now) {
        date.tm_mday += after ? 1 : -1;
        *time = to_time(date, fraction, zone);
    }
    return true;
}

static bool parse_epoch(const char *text, uint64_t *time)
{
    size_t length = strcspn(text, ".,");
    uint64_t seconds;
    if (!op_parse_decimal(text, length, &seconds) || seconds >= UINT64_MAX / OP_SECOND)
        return false;
    text += length;
    *time = seconds * OP_SECOND + take_fraction(&text);
    return !*text;
}

int op_time_parse(const char *text, uint64_t now, uint64_t after, uint64_t *time,
                  struct op_error *error)
{
    uint64_t ago = 0;
    tzset();
    if (strcasecmp(text, "now") == 0 || (*text == '-' && op_parse_duration(text + 1, &ago)))
        *time = ago < now ? now - ago : 0;
    else if (*text == '@' ? !parse_epoch(text + 1, time)
                          : !parse_iso(text, time) && !parse_time_of_day(text, now, after, time))
        return op_fail(error, -EINVAL,
                       "'%s' is not a time; write -5m, 14:30, 2026-03-01T14:30:00 or @EPOCH", text);
    if (!*time)
        *time = 1;
    return 0;
}

const char *op_time_format(uint64_t time, char text[OP_TIME_TEXT])
{
    time_t seconds = (time_t)(time / OP_SECOND);
    struct tm date;
    tzset();
    if (!localtime_r(&seconds, &date) || !strftime(text, OP_TIME_TEXT, "%FT%T%z", &date))
        *text = '\0';
    return text;
}

uint64_t op_time_zone_offset(uint64_t time)
{
    time_t seconds = (time_t)(time / OP_SECOND);
    struct tm date;
    tzset();
    return localtime_r(&seconds, &date) ? (uint64_t)(date.tm_gmtoff + 86400) % 86400 * OP_SECOND
                                        : 0;
}

uint64_t op_next_round_duration(uint64_t duration)
{
    static const unsigned round_seconds[] = {2,   5,   10,   15,   30,   60,    120,   300,
                                             600, 900, 1800, 3600, 7200, 21600, 43200, 86400};
    for (size_t i = 0; i < OP_COUNT_OF(round_seconds); i++)
        if (round_seconds[i] * OP_SECOND > duration)
            return round_seconds[i] * OP_SECOND;
    return 2 * duration;
}
