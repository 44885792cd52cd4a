/*
 * --format=html is the files of page/, followed by the block of page_block.c in base64. No name
 * ever meets the HTML parser that way, and 100,000 stacks take about a megabyte.
 */
#include "libexport/html.h"

#include "libexport/page_block.h"
#include "libexport/views.h"

static const unsigned char page[] = {
#include "libexport/page.inc"
};

/* These are the SHA-256 sums of the page's style sheet and of its script. */
static const uint8_t sums[2][32] = {
#include "libexport/page_sums.inc"
};

static const char page_start[] = "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n";

static void write_base64(FILE *output, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        size_t left = size - at;
        uint32_t bits = (uint32_t)bytes[at] << 16 | (left > 1 ? bytes[at + 1] << 8 : 0) |
                        (left > 2 ? bytes[at + 2] : 0);
        for (size_t i = 0; i < 4; i++)
            putc_unlocked(i <= left ? digits[bits >> (18 - 6 * i) & 63] : '=', output);
    }
}

/* The file may run its own script and nothing else, and may fetch nothing. */
static void write_policy(FILE *output)
{
    fputs("<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
          "img-src data:; base-uri 'none'; form-action 'none'; "
          "require-trusted-types-for 'script'; style-src 'sha256-",
          output);
    write_base64(output, sums[0], sizeof sums[0]);
    fputs("'; script-src 'sha256-", output);
    write_base64(output, sums[1], sizeof sums[1]);
    fputs("'\">\n", output);
}

int op_write_html(const struct op_report *report, FILE *output)
{
    struct op_buffer block = {0};
    int status = op_page_block_of_timeline(report, &block);
    if (!status) {
        fputs(page_start, output);
        write_policy(output);
        fwrite(page, 1, sizeof page, output);
        fputs("<script id=\"profile\" type=\"application/octet-stream\">", output);
        write_base64(output, block.data, block.size);
        fputs("</script>\n", output);
    }
    op_buffer_free(&block);
    return status;
}

int op_write_explorer(FILE *output)
{
    fputs(page_start, output);
    fputs("<meta id=\"served\" name=\"application-name\" content=\"opserve\">\n", output);
    fwrite(page, 1, sizeof page, output);
    return 0;
}

static int write_block(const struct op_report *report, FILE *output)
{
    struct op_buffer block = {0};
    int status = op_page_block_of_totals(report, &block);
    if (!status)
        fwrite(block.data, 1, block.size, output);
    op_buffer_free(&block);
    return status;
}

const struct op_view op_page_view = {"page",
                                     OP_VIEW_STACKS | OP_VIEW_DIFFERENCE | OP_VIEW_PLAIN_NAMES |
                                         OP_VIEW_ONE_EVENT | OP_VIEW_INLINE | OP_VIEW_BY,
                                     .write = write_block};
