// The progress line and the final summary, from a graph's statistics.
#include "apps/cli/command.h"

#include <bandsaw/metadata.h>
#include <string.h>

static saw_label format_throughput(const json_t *stats) {
    const double seconds = saw_get_json_number(stats, "seconds");
    return saw_format_quantity(seconds > 0 ? saw_get_json_number(stats, "samples_in") / seconds : 0,
                               "S/s");
}

static saw_label format_duration(double seconds) {
    const long long rounded_seconds = llround(fmin(seconds, 1e9));
    saw_label label;
    snprintf(label.text, sizeof label.text, "%d:%02d:%02d", (int)(rounded_seconds / 3600),
             (int)(rounded_seconds / 60 % 60), (int)(rounded_seconds % 60));
    return label;
}

void saw_print_progress(const json_t *stats) {
    const double sample_count = saw_get_json_number(stats, "samples_in");
    const double expected_count = saw_get_json_number(stats, "samples_expected");
    const double lost_count = saw_get_json_number(stats, "samples_lost");
    const double seconds = saw_get_json_number(stats, "seconds");

    char completion[64] = "", losses[64] = "", line[256];
    if (sample_count > 0 && expected_count >= sample_count) {
        snprintf(completion, sizeof completion, ", %.0f%%, %s left",
                 floor(100 * sample_count / expected_count),
                 format_duration(seconds * (expected_count - sample_count) / sample_count).text);
    }
    if (lost_count > 0) {
        snprintf(losses, sizeof losses, ", %s lost", saw_format_quantity(lost_count, "S").text);
    }
    snprintf(line, sizeof line, "%s  %s at %s on %s%s%s", format_duration(seconds).text,
             saw_format_quantity(sample_count, "S").text, format_throughput(stats).text,
             saw_get_json_string(stats, "device"), completion, losses);
    saw_show_progress(line);
}

static void print_losses(const json_t *stats) {
    const double gap_count = saw_get_json_number(stats, "gaps");
    const double estimated_count = saw_get_json_number(stats, "gaps_estimated");
    if (gap_count == 0) {
        return;
    }
    char estimate_suffix[64] = "";
    if (estimated_count > 0) {
        snprintf(estimate_suffix, sizeof estimate_suffix, " (%.0f estimated from the clock)",
                 estimated_count);
    }
    saw_print_line(stderr, "bandsaw: %.0f samples lost in %.0f gap%s%s",
                   saw_get_json_number(stats, "samples_lost"), gap_count, gap_count == 1 ? "" : "s",
                   estimate_suffix);
}

// Prints the counter "late_packets" as "1 late packet" or "2 late packets".
static void print_counter(const char *block, const char *name, double count) {
    g_autofree char *words = g_strdelimit(g_strdup(name), "_", ' ');
    const int length = (int)strlen(words) - (count == 1 && g_str_has_suffix(words, "s"));
    saw_print_line(stderr, "bandsaw: %s: %.0f %.*s", block, count, length, words);
}

static void print_counters(const json_t *block) {
    const char *name;
    json_t *count;
    json_object_foreach(json_object_get(block, "counters"), name, count) {
        if (json_number_value(count) > 0) {
            print_counter(saw_get_json_string(block, "name"), name, json_number_value(count));
        }
    }
}

const char *saw_format_device(const json_t *json) {
    static char text[320];
    const char *device = saw_get_json_string(json, "device");
    if (!strcmp(device, "cpu")) {
        return device;
    }
    snprintf(text, sizeof text, "%s (%s)", device, saw_get_json_string(json, "device_name"));
    return text;
}

void saw_print_outputs(saw_graph *graph) {
    const saw_block *block;
    const char *name;
    for (size_t i = 0; (name = saw_graph_block(graph, i, &block)); i++) {
        const saw_stream *stream = saw_graph_stream(graph, name);
        if (!saw_has_word("file_sink zmq_sink", block->type) || stream->type == SAW_PACKETS) {
            continue;
        }
        saw_print_line(stderr, "bandsaw: %s: %s%zu channel%s of %s at %ssps", name,
                       saw_has_dynamic_channels(stream) ? "up to " : "", stream->width,
                       stream->width == 1 ? "" : "s", saw_format_type(stream->type).text,
                       saw_format_number(stream->rate).text);
    }
}

void saw_print_summary(const json_t *stats, bool is_stopped, bool is_quiet) {
    const double sample_count = saw_get_json_number(stats, "samples_in");
    if (!is_quiet) {
        saw_print_line(stderr, "bandsaw: %s%.0f sample%s in %.3f s (%s) on %s",
                       is_stopped ? "stopped after " : "", sample_count,
                       sample_count == 1 ? "" : "s", saw_get_json_number(stats, "seconds"),
                       format_throughput(stats).text, saw_format_device(stats));
    }
    print_losses(stats);
    const json_t *blocks = json_object_get(stats, "blocks");
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        print_counters(json_array_get(blocks, i));
    }
}
