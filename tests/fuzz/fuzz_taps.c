// Taps as text.
#include "blocks/formats/taps_parser.h"
#include "tests/fuzz/support.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = fuzz_copy_text(data, size);
    saw_cf32 *values = malloc(saw_get_taps_capacity(strlen(text)) * sizeof *values);
    REQUIRE(values);
    for (size_t rows = 1; rows <= 2; rows++) {
        saw_taps_parse_result result;
        const bool is_parsed = saw_parse_taps(text, rows, values, &result);
        REQUIRE(is_parsed ? result.count > 0 : *result.error_message != '\0');
        for (size_t i = 0; is_parsed && i < result.count; i++) {
            REQUIRE(isfinite(values[i].re) && isfinite(values[i].im));
        }
    }
    free(values);
    free(text);
    return 0;
}
