// Short texts: numbers, formats, times, names of files, addresses (which are only read) and keys.
#include "blocks/formats/filename_metadata.h"
#include "blocks/util/socket.h"
#include "blocks/util/utc_time.h"
#include "blocks/util/zmq/curve.h"
#include "flowgraphs/engine/core/model.h"
#include "tests/fuzz/support.h"

static void check_round_trips(const char *text) {
    double number = 0;
    double reparsed = 0;
    if (saw_parse_number(text, &number) && fabs(number) < 1e300) {
        REQUIRE(saw_parse_number(saw_format_number(number).text, &reparsed));
        REQUIRE(fabs(reparsed - number) <= 1e-12 * fabs(number));
    }
    const saw_type type = saw_parse_type(text);
    REQUIRE(!type || saw_parse_type(saw_format_sigmf_type(type).text) == type);
    const int64_t time_ns = saw_parse_time(text);
    REQUIRE(time_ns == SAW_NO_TIME || llabs(time_ns) > 9100000000000000000 ||
            saw_parse_time(saw_format_time(time_ns).text) == time_ns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = fuzz_copy_text(data, size);
    check_round_trips(text);
    const saw_filename_metadata metadata = saw_parse_filename(text);
    REQUIRE(isnan(metadata.rate.value) ||
            (metadata.rate.value > 0 && isfinite(metadata.rate.value)));
    (void)saw_infer_sample_type(text);

    saw_graph *graph = fuzz_new_graph();
    saw_node *node = saw_create_node(graph, NULL, "block", SAW_NO_LOCATION);
    if (saw_infer_file_kind(text) == SAW_FILE_SIGMF) {
        REQUIRE(saw_infer_file_kind(saw_build_sigmf_path(node, text, "data")) == SAW_FILE_SIGMF);
    }
    fuzz_write_file("keys", data, size);
    (void)saw_zmq_curve_load(&(saw_zmq_curve){0}, node, "keys", "keys", true);
    saw_net_address address;
    if (saw_parse_net_address(node, text, "tcp", 0, &address) == 0) {
        REQUIRE(*address.host && address.port >= 1 && address.port <= UINT16_MAX);
    }
    fuzz_free_graph(graph);
    free(text);
    return 0;
}
