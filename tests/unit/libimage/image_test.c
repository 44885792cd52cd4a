#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libimage/elf/demangle.h"
#include "libimage/live/process.h"
#include "libutil/array.h"
#include "libutil/io.h"
#include "libutil/sort.h"

static void assert_demangles(const char *name, enum op_demangling style, const char *expected)
{
    char *text = op_demangle(name, style);
    assert_string_equal(text ?: "(as it is)", expected);
    free(text);
}

static void demangles_each_language(void **state)
{
    (void)state;
    assert_demangles("_ZN2vm3runEi", OP_DEMANGLE_NORMAL, "vm::run(int)");
    assert_demangles("_ZN2vm3runEi@plt", OP_DEMANGLE_PLAIN, "vm::run@plt");
    assert_demangles("_Z3maxIiET_S0_S0_", OP_DEMANGLE_PLAIN, "max<int>");
    assert_demangles("_ZN4core3fmt5write17h0123456789abcdefE", OP_DEMANGLE_NORMAL,
                     "core::fmt::write");
    assert_demangles("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", OP_DEMANGLE_NORMAL,
                     "core::fmt::write");
    assert_demangles("_ZN1p13gr$uf6$$udf$e17h0123456789abcdefE", OP_DEMANGLE_NORMAL, "p::größe");
    assert_demangles(
        "_ZN51_$LT$p..$u4e2d$$u20$as$u20$p..$u10400$$LP$$RP$_$GT$1f17h0123456789abcdefE",
        OP_DEMANGLE_NORMAL, "<p::中 as p::𐐀()_>::f");
    assert_demangles("_ZN1p13a$u9b$$ud800$17h0123456789abcdefE", OP_DEMANGLE_NORMAL,
                     "p::a$u9b$$ud800$");
    assert_demangles("_RNvCs1234_7mycrate3foo", OP_DEMANGLE_NORMAL, "mycrate::foo");
    assert_demangles("_D3app3runFiZv", OP_DEMANGLE_NORMAL, "app.run(int)");
    assert_demangles("_D3app3runFiZv", OP_DEMANGLE_PLAIN, "app.run");

    assert_demangles("_ZN2vm3runEi", OP_DEMANGLE_NONE, "(as it is)");
    const char *plain[] = {"",   "_",        "i",        "main",  "puts@plt",
                           "_Z", "_DYNAMIC", "_Rb_tree", "_ZN2vm"};
    for (size_t i = 0; i < OP_COUNT_OF(plain); i++)
        assert_demangles(plain[i], OP_DEMANGLE_SMART, "(as it is)");
}

static void smart_style_drops_only_defaults(void **state)
{
    (void)state;
    assert_demangles("_Z1fRKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS5_EE",
                     OP_DEMANGLE_SMART, "f(std::vector<std::string> const&)");
    assert_demangles("_Z1fSt3mapIiiSt4lessIiESaISt4pairIKiiEEE", OP_DEMANGLE_SMART,
                     "f(std::map<int, int>)");
    assert_demangles("_Z1fSt3setIiSt7greaterIiESaIiEE", OP_DEMANGLE_SMART,
                     "f(std::set<int, std::greater<int> >)");
    assert_demangles("_Z1f4MineIiSaIiEE", OP_DEMANGLE_SMART, "f(Mine<int, std::allocator<int> >)");
}

static void sorting_is_stable_and_searchable(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t count = 0; count < 300; count++) {
        struct {
            uint64_t address, order, filler;
        } items[300];
        uint64_t mask = test_random(&seed);
        mask &= test_random(&seed) >> count % 64;
        for (size_t i = 0; i < count; i++) {
            items[i].address = test_random(&seed) & mask;
            items[i].order = i;
        }
        assert_int_equal(op_sort_by_address(items, count, sizeof *items), 0);
        for (size_t i = 1; i < count; i++) {
            bool tie = items[i - 1].address == items[i].address;
            assert_true(tie ? items[i - 1].order < items[i].order
                            : items[i - 1].address < items[i].address);
            if (!tie)
                assert_int_equal(op_count_up_to(items, count, sizeof *items, items[i].address - 1),
                                 i);
        }
        assert_int_equal(op_count_up_to(items, count, sizeof *items, UINT64_MAX), count);
    }
}

/* Every `step`th address of the code: answers hold their address, and never overlap. */
static size_t walk_functions(struct op_elf *elf, uint64_t step, struct op_source *source)
{
    size_t count, named = 0;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; i < count; i++) {
        struct op_elf_function last = {0}, function;
        uint64_t size = segments[i].executable ? OP_MIN(segments[i].file_size, 1 << 20) : 0;
        for (uint64_t offset = 0; offset < size; offset += step) {
            uint64_t address = segments[i].address + offset;
            const struct op_source_frame *frames;
            assert_true(!source || op_source_frames(source, address, &frames) >= 0);
            if (op_elf_function_at(elf, address, &function)) {
                assert_true(address < last.start || address >= last.end);
                continue;
            }
            assert_true(function.entry <= function.start);
            assert_true(function.start <= address && address < function.end);
            assert_true(function.start >= last.end || function.end <= last.start ||
                        (function.start == last.start && function.end == last.end));
            named += function.name && function.start != last.start;
            last = function;
        }
    }
    return named;
}

static struct op_buffer own_bytes(void)
{
    struct op_buffer bytes = {0};
    assert_int_equal(op_read_file(AT_FDCWD, "/proc/self/exe", 1 << 28, &bytes), 0);
    return bytes;
}

static void offsets_and_addresses_match_the_running_code(void **state)
{
    (void)state;
    struct op_live_process *process;
    assert_int_equal(op_process_open(0, NULL, &process, NULL), 0);
    const struct op_loaded_module *program = op_process_module_at(process, (uintptr_t)own_bytes);
    assert_true(program && program->is_program);
    struct op_elf *elf;
    assert_int_equal(op_elf_open_path("/proc/self/exe", &elf, NULL), 0);

    uint64_t address = (uintptr_t)own_bytes - program->bias, offset, again;
    assert_true(op_elf_offset_of(elf, address, &offset));
    assert_true(op_elf_address_of(elf, offset, &again));
    assert_int_equal(again, address);
    uint8_t code[8];
    assert_true(op_elf_read(elf, offset, code, sizeof code));
    assert_memory_equal(code, (const void *)own_bytes, sizeof code);
    struct op_elf_function function;
    assert_int_equal(op_elf_function_at(elf, address + 1, &function), 0);
    assert_string_equal(function.name, "own_bytes");
    assert_false(op_elf_address_of(elf, UINT64_MAX, &again));
    assert_true(walk_functions(elf, 1, NULL) > 50);
    op_elf_close(elf);
    op_process_close(process);
}

static void a_rewritten_file_gives_no_names(void **state)
{
    (void)state;
    struct op_buffer bytes = own_bytes();
    int fd = memfd_create("image", 0);
    assert_int_equal(op_write_all(fd, bytes.data, bytes.size), 0);
    struct op_elf *elf;
    assert_int_equal(op_elf_open(fd, &elf, NULL), 0);
    assert_int_equal(op_write_all(fd, "more", 4), 0);
    assert_int_equal(walk_functions(elf, 16, NULL), 0);
    op_elf_close(elf);
    close(fd);
    op_buffer_free(&bytes);
}

static void damaged_files_keep_the_contract(void **state)
{
    (void)state;
    struct op_buffer bytes = own_bytes();
    uint8_t *copy = malloc(bytes.size);
    assert_non_null(copy);
    uint64_t seed = 7;
    size_t opened = 0;
    for (int round = 0; round < 100; round++) {
        memcpy(copy, bytes.data, bytes.size);
        for (int i = 0; i < 200; i++) {
            /* Headers and symbols stand at the two ends, so those get more than their share. */
            size_t place = test_random(&seed) % (i % 20 ? bytes.size : 4096);
            copy[i % 40 ? place : bytes.size - 1 - place] = (uint8_t)test_random(&seed);
        }
        size_t size = round % 10 ? bytes.size : test_random(&seed) % bytes.size;
        struct op_elf *elf;
        struct op_source *source;
        int status = op_elf_open_memory(copy, size, &elf, NULL);
        assert_true(!status || status == -ENOEXEC);
        if (status)
            continue;
        assert_int_equal(
            op_source_open(elf, NULL, &(struct op_debug_search){.offline = true}, &source, NULL),
            0);
        walk_functions(elf, 97, source);
        op_source_close(source);
        op_elf_close(elf);
        opened++;
    }
    assert_true(opened > 50);
    free(copy);
    op_buffer_free(&bytes);
}

static void a_build_id_alone_finds_the_file(void **state)
{
    (void)state;
    struct op_elf *elf;
    assert_int_equal(op_elf_open_path("/proc/self/exe", &elf, NULL), 0);
    struct op_elf_symbol expected, found;
    assert_int_equal(op_elf_find_symbol(elf, "main", &expected), 0);
    assert_non_null(op_elf_build_id(elf));
    const char *folder = "/proc/self";
    struct op_debug_search search = {.folders = &folder, .folder_count = 1, .offline = true};
    struct op_source *source;
    assert_int_equal(op_source_open_build_id("00112233", "/gone/exe", &search, &source, NULL),
                     -ENOENT);
    assert_int_equal(
        op_source_open_build_id(op_elf_build_id(elf), "/gone/exe", &search, &source, NULL), 0);
    assert_string_equal(op_source_debug_path(source), "/proc/self/exe");
    assert_int_equal(op_source_find_symbol(source, "main", &found), 0);
    assert_int_equal(found.address, expected.address);
    op_source_close(source);
    op_elf_close(elf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(demangles_each_language),
        cmocka_unit_test(smart_style_drops_only_defaults),
        cmocka_unit_test(sorting_is_stable_and_searchable),
        cmocka_unit_test(offsets_and_addresses_match_the_running_code),
        cmocka_unit_test(a_rewritten_file_gives_no_names),
        cmocka_unit_test(damaged_files_keep_the_contract),
        cmocka_unit_test(a_build_id_alone_finds_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
