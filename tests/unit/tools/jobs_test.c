/* The limits of opserve's queries, made small. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "tools/opserve/jobs.h"

static const struct job_limits roomy = {.running = 2,
                                        .waiting = 2,
                                        .slow = 1,
                                        .slow_after = 100 * OP_SECOND,
                                        .time = 100 * OP_SECOND,
                                        .memory = 256 << 20,
                                        .output = 1 << 20};

static void greet(void *context, FILE *output, struct job_result *result)
{
    fputs("hello", output);
    if (context && fcntl(*(int *)context, F_GETFD) >= 0)
        result->status = -EMFILE;
}

static void hang(void *context, FILE *output, struct job_result *result)
{
    (void)context, (void)output, (void)result;
    for (;;)
        pause();
}

static void crash(void *context, FILE *output, struct job_result *result)
{
    (void)context, (void)output, (void)result;
    abort();
}

static void flood(void *context, FILE *output, struct job_result *result)
{
    (void)context, (void)result;
    while (!ferror(output))
        fprintf(output, "%1000s", "");
}

static void hoard(void *context, FILE *output, struct job_result *result)
{
    (void)context, (void)output;
    void *volatile block = malloc(roomy.memory);
    result->status = block ? 0 : -ENOMEM;
    free(block);
}

static void finish(struct jobs *jobs, const struct job *job)
{
    while (jobs_advance(jobs), !job->done)
        usleep(1000);
}

static void end(struct jobs *jobs)
{
    assert_int_equal(jobs->waiting.count, 0);
    while (jobs_advance(jobs), jobs->workers[0].pid || jobs->workers[1].pid)
        usleep(1000);
    jobs_free(jobs);
}

static void assert_failure(struct job_limits limits, __typeof__(greet) *work, int status,
                           const char *text)
{
    struct jobs jobs = {.limits = limits};
    struct job job = {work, .due = op_now()};
    jobs_add(&jobs, &job);
    finish(&jobs, &job);
    assert_int_equal(job.result.status, status);
    assert_non_null(strstr(job.result.error.text, text));
    assert_int_equal(job.output, -1);
    end(&jobs);
}

static void a_job_starts_when_due_and_has_none_of_our_descriptors(void **state)
{
    (void)state;
    struct jobs jobs = {.limits = roomy};
    int foreign = fcntl(STDERR_FILENO, F_DUPFD, 50);
    struct job job = {greet, &foreign, .due = op_now() + 20 * OP_MILLISECOND};
    jobs_add(&jobs, &job);
    finish(&jobs, &job);
    assert_true(op_now() >= job.due);
    assert_int_equal(job.result.status, 0);
    char text[16] = "";
    assert_int_equal(pread(job.output, text, sizeof text - 1, 0), 5);
    assert_string_equal(text, "hello");
    close(job.output);
    close(foreign);
    end(&jobs);
}

static void a_crash_and_too_much_output_are_errors(void **state)
{
    (void)state;
    assert_failure(roomy, crash, -ECHILD, "crashed (Aborted)");
    assert_failure(roomy, flood, -EFBIG, "more than 1 MiB");
}

static void memory_is_limited(void **state)
{
    (void)state;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    (void)hoard; /* A sanitizer cannot run under the limit, so such a build sets none. */
#else
    assert_failure(roomy, hoard, -ENOMEM, "256 MiB");
#endif
}

static void time_is_limited_for_running_and_for_waiting(void **state)
{
    (void)state;
    struct jobs jobs = {.limits = roomy};
    jobs.limits.running = 1;
    struct job running = {hang, .due = op_now()}, waiting = {greet, .due = op_now()};
    jobs_add(&jobs, &running);
    jobs_add(&jobs, &waiting);
    jobs_advance(&jobs);
    jobs.limits.time = 0;
    finish(&jobs, &running);
    finish(&jobs, &waiting);
    assert_int_equal(running.result.status, -ETIMEDOUT);
    assert_int_equal(waiting.result.status, -EBUSY);
    end(&jobs);
}

static void slow_jobs_make_way_for_a_quick_one_and_then_start_again(void **state)
{
    (void)state;
    struct jobs jobs = {.limits = roomy};
    struct job older = {hang, .due = op_now()}, newer = older, quick = {greet, .due = op_now()};
    jobs_add(&jobs, &older);
    jobs_add(&jobs, &newer);
    jobs_advance(&jobs);
    jobs_add(&jobs, &quick);
    jobs_advance(&jobs);
    assert_int_equal(jobs.waiting.count, 1);
    assert_ptr_equal(jobs.waiting.items[0], &quick);

    jobs.limits.slow_after = 0;
    finish(&jobs, &quick);
    assert_int_equal(quick.result.status, 0);
    close(quick.output);
    assert_false(older.done || newer.done);
    assert_int_equal(jobs.waiting.count, 1);
    assert_ptr_equal(jobs.waiting.items[0], &newer);

    newer.work = greet;
    jobs_cancel(&jobs, &older);
    finish(&jobs, &newer);
    assert_int_equal(newer.result.status, 0);
    close(newer.output);
    end(&jobs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_starts_when_due_and_has_none_of_our_descriptors),
        cmocka_unit_test(a_crash_and_too_much_output_are_errors),
        cmocka_unit_test(memory_is_limited),
        cmocka_unit_test(time_is_limited_for_running_and_for_waiting),
        cmocka_unit_test(slow_jobs_make_way_for_a_quick_one_and_then_start_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
