#include "daemon/helper/container_files.h"
#include "daemon/store/containers.h"
#include "libutil/array.h"
#include "libutil/clock.h"
#include "tests/unit/kernel_root.h"

#define ID "3f2a9c1b7e04d5a68b90c1d2e3f405162738495a6b7c8d9e0f1a2b3c4d5e6f70"
#define OTHER_ID "aa2a9c1b7e04d5a68b90c1d2e3f405162738495a6b7c8d9e0f1a2b3c4d5e6f70"
#define SHORT_ID "3f2a9c1b7e04"
#define POD "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
#define POD_SLICE "kubepods-burstable-pod0b1c2d3e_4f50_6172_8394_a5b6c7d8e9f0.slice"

#define IN_DOCKER "/system.slice/docker-" ID ".scope"
#define IN_POD "/kubepods/burstable/pod" POD "/" ID
#define DOCKER_FILE "var/lib/docker/containers/" ID "/config.v2.json"
#define TASKS "run/containerd/io.containerd.runtime.v2.task/"
#define PODMAN_LIST                                                                                \
    "[{\"id\":\"" OTHER_ID "\",\"names\":[\"db\"]},{\"id\":\"" ID "\",\"names\":[\"web\"]}]"

static void a_path_gives_its_container_or_unit(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"", "", ""},
        {"/", "", ""},
        {"/system.slice", "", ""},
        {"/system.slice/postgresql@15-main.service/workers", "postgresql@15-main.service", ""},
        {"/user.slice/user-7.slice/user@7.service/app.slice/a.service", "a.service", ""},
        {"/system.slice/var-lib-docker-" ID "-shm.mount", "var-lib-docker-" ID "-shm.mount", ""},
        {"/lxc.payload.web/system.slice/cron.service", "web", ""},
        {"/lxc/101/ns/init.scope", "101", ""},
        {"/docker/" ID, SHORT_ID, ""},
        {"/docker/0" ID, "", ""},
        {IN_DOCKER "/system.slice/docker-" OTHER_ID ".scope", SHORT_ID, ""},
        {"/system.slice/web.service/libpod-payload-" ID, SHORT_ID, ""},
        {IN_POD, SHORT_ID, POD},
        {"/kubepods.slice/" POD_SLICE "/crio-" ID ".scope/container", SHORT_ID, POD},
        {"/system.slice/containerd.service/" POD_SLICE ":cri-containerd:" ID, SHORT_ID, POD},
    };
    struct op_container container;
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        op_container_parse(cases[i][0], &container);
        assert_string_equal(container.name, cases[i][1]);
        assert_string_equal(container.id, strcmp(cases[i][1], SHORT_ID) ? "" : ID);
        assert_string_equal(container.pod_uid, cases[i][2]);
    }
    op_container_parse("/user.slice/user-7.slice/user@7.service/user-8.slice/" ID, &container);
    assert_int_equal(container.user, 7);
    op_container_parse(IN_DOCKER "/user.slice/user-7.slice", &container);
    assert_int_equal(container.user, 0);
}

static void assert_named(const struct fake_root *root, const char *cgroup, const char *expected)
{
    struct op_loader_client parser;
    struct op_container container;
    char name[OP_CONTAINER_NAME_SIZE];
    assert_int_equal(op_loader_client_open(&parser, false, NULL), 0);
    op_container_parse(cgroup, &container);
    op_container_find_name(root->fd, &parser, &container, name);
    op_loader_client_close(&parser);
    assert_string_equal(name, expected);
}

static void each_runtime_gives_its_name(void **state)
{
    static const char *const cases[][4] = {
        {IN_DOCKER, DOCKER_FILE, "{\"Config\":{\"Labels\":{\"Name\":\"no\"}},\"Name\":\"/web\"}",
         "web"},
        {IN_DOCKER, "mnt/d/containers/" ID "/config.v2.json", "{\"Name\":\"/moved\"}", "moved"},
        {IN_POD, DOCKER_FILE,
         "{\"Name\":\"/k8s_POD\",\"Config\":{\"Labels\":{\"io.kubernetes.pod.namespace\":\"shop\","
         "\"io.kubernetes.pod.name\":\"api\",\"io.kubernetes.container.name\":\"POD\"}}}",
         "shop/api"},
        {"/machine.slice/libpod-" ID ".scope/container",
         "var/lib/containers/storage/overlay-containers/containers.json", PODMAN_LIST, "web"},
        {"/libpod_parent/libpod-" ID,
         "var/lib/containers/storage/vfs-containers/volatile-containers.json", PODMAN_LIST, "web"},
        {"/default/" ID, TASKS "default/" ID "/config.json",
         "{\"hard\":18446744073709551615,\"annotations\":{\"nerdctl/name\":\"cache\"}}", "cache"},
        {IN_POD, TASKS "k8s.io/" ID "/config.json",
         "{\"annotations\":{\"io.kubernetes.cri.sandbox-namespace\":\"shop\","
         "\"io.kubernetes.cri.sandbox-name\":\"api\",\"io.kubernetes.cri.container-name\":\"a\"}}",
         "shop/api/a"},
        {IN_POD, "run/containers/storage/overlay-containers/" ID "/userdata/config.json",
         "{\"annotations\":{\"io.kubernetes.pod.namespace\":\"shop\","
         "\"io.kubernetes.pod.name\":\"api\",\"io.kubernetes.container.name\":\"b\"}}",
         "shop/api/b"},
        {IN_POD, "var/log/containers/api-7d9f_shop_side-car-" ID ".log", "",
         "shop/api-7d9f/side-car"},
        {IN_POD, "var/log/pods/shop_api-7d9f_" POD, "", "shop/api-7d9f"},
    };
    const struct fake_root *root = *state;
    fake_root_write(root, "etc/docker/daemon.json",
                    "\xef\xbb\xbf{\r\n\"data-root\": \"/mnt/d/\"}\r\n");
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        fake_root_write(root, cases[i][1], cases[i][2]);
        assert_named(root, cases[i][0], cases[i][3]);
        assert_int_equal(unlinkat(root->fd, cases[i][1], 0), 0);
    }
    assert_named(root, IN_POD, "");
}

static void a_bad_file_gives_no_name(void **state)
{
    const struct fake_root *root = *state;
    char deep[4096] = "", long_name[512];
    memset(deep, '[', sizeof deep - 1);
    snprintf(long_name, sizeof long_name, "{\"Name\":\"%0*d\"}", OP_CONTAINER_NAME_SIZE, 0);
    const char *const contents[] = {"",       "{\"Name\":\"/web\"",        "{\"Name\":7}",
                                    "[]",     "{\"Name\":\"\\u001b[2J\"}", deep,
                                    long_name};
    for (size_t i = 0; i < OP_COUNT_OF(contents); i++) {
        fake_root_write(root, DOCKER_FILE, contents[i]);
        assert_named(root, IN_DOCKER, "");
    }
    assert_int_equal(unlinkat(root->fd, DOCKER_FILE, 0), 0);
    assert_int_equal(mkfifoat(root->fd, DOCKER_FILE, 0600), 0);
    assert_named(root, IN_DOCKER, "");
}

static int open_to_all(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return chmod(path, 0755);
}

static void a_users_container_is_named_only_by_what_they_may_read(void **state)
{
    const struct fake_root *root = *state;
    const char *list = "home/u/.local/share/containers/storage/overlay-containers/containers.json";
    unsigned user = geteuid() ?: 4321;
    char text[256];
    snprintf(text, sizeof text, "root:x:0:0::/root:/bin/sh\nu:x:%u:%u::/home/u:\n", user,
             getegid());
    fake_root_write(root, "etc/passwd", text);
    fake_root_write(root, DOCKER_FILE, "{\"Name\":\"/roots\"}");
    snprintf(text, sizeof text, "/user.slice/user-%u.slice/libpod-" ID ".scope", user);
    assert_named(root, text, "");
    fake_root_write(root, list, PODMAN_LIST);
    assert_int_equal(nftw(root->path, open_to_all, 8, FTW_PHYS), 0);
    assert_named(root, text, "web");
    assert_int_equal(fchmodat(root->fd, list, 0, 0), 0);
    assert_named(root, text, "");
}

static bool writes(struct op_containers *containers, const char *name)
{
    struct op_buffer names = {0};
    op_containers_write(containers, 60 * OP_SECOND, &names);
    bool found = names.size && memmem(names.data, names.size, name, strlen(name) + 1);
    op_buffer_free(&names);
    return found;
}

static void each_segment_gets_the_name_once_and_keeps_it_after_the_files_go(void **state)
{
    const struct fake_root *root = *state;
    struct op_containers containers = {.root = root->fd};
    fake_root_write(root, DOCKER_FILE, "{\"Name\":\"/web\"}");
    op_containers_note(&containers, IN_DOCKER);
    assert_true(writes(&containers, "web"));
    op_containers_note(&containers, IN_DOCKER);
    assert_false(writes(&containers, "web"));

    fake_root_write(root, DOCKER_FILE, "{\"Name\":\"/renamed\"}");
    op_containers_begin_segment(&containers);
    assert_false(writes(&containers, "web"));
    op_containers_note(&containers, IN_DOCKER);
    assert_true(writes(&containers, "renamed"));

    assert_int_equal(unlinkat(root->fd, DOCKER_FILE, 0), 0);
    op_containers_begin_segment(&containers);
    op_containers_note(&containers, IN_DOCKER);
    assert_true(writes(&containers, "renamed"));

    op_containers_begin_segment(&containers);
    op_containers_begin_segment(&containers);
    assert_int_equal(containers.system.cgroups.count, 0);
    op_containers_free(&containers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_gives_its_container_or_unit),
        FAKE_ROOT_TEST(each_runtime_gives_its_name),
        FAKE_ROOT_TEST(a_bad_file_gives_no_name),
        FAKE_ROOT_TEST(a_users_container_is_named_only_by_what_they_may_read),
        FAKE_ROOT_TEST(each_segment_gets_the_name_once_and_keeps_it_after_the_files_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
