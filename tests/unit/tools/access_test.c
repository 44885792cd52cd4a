/* Whom opserve answers. */
#include "tests/unit/unit.h"

#include "tools/opserve/access.h"

static char *names[] = {(char *)"localhost", (char *)"web-7"};
static const struct settings settings = {
    .host_names = {.items = names, .count = OP_COUNT_OF(names)}, .token = (char *)"0123abcd"};

static void only_the_whole_token_is_accepted(void **state)
{
    (void)state;
    assert_true(access_has_token(&settings, "Bearer 0123abcd", NULL));
    assert_true(access_has_token(&settings, "BEARER  0123abcd", "wrong"));
    assert_true(access_has_token(&settings, "Basic YTpi", "0123abcd")); /* from a proxy */
    assert_false(access_has_token(&settings, NULL, NULL));
    assert_false(access_has_token(&settings, "0123abcd", NULL));
    assert_false(access_has_token(&settings, "Bearer ", NULL));
    const char *const guesses[] = {"", "0", "0123abc", "0123abcD", "0123abcd0", "0123abcd0123abcd"};
    for (size_t i = 0; i < OP_COUNT_OF(guesses); i++)
        assert_false(access_has_token(&settings, NULL, guesses[i]));
}

static void a_host_is_an_address_or_one_of_our_names(void **state)
{
    (void)state;
    const char *const ours[] = {"127.0.0.1",  "127.0.0.1:4047", "192.0.2.7:80", "[::1]",
                                "[::1]:4047", "LOCALHOST:9",    "localhost.",   "web-7:4047"};
    const char *const foreign[] = {"",
                                   ":4047",
                                   ".",
                                   "[",
                                   "[]",
                                   "[::1",
                                   "[::1]example.com",
                                   "example.com",
                                   "127.0.0.1.example.com",
                                   "localhost.example.com",
                                   "localhost:80@example.com",
                                   "web-70"};
    for (size_t i = 0; i < OP_COUNT_OF(ours); i++)
        assert_true(access_knows_host(&settings, ours[i]));
    for (size_t i = 0; i < OP_COUNT_OF(foreign); i++)
        assert_false(access_knows_host(&settings, foreign[i]));
    assert_false(access_knows_host(&settings, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_whole_token_is_accepted),
        cmocka_unit_test(a_host_is_an_address_or_one_of_our_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
