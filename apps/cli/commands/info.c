// bandsaw info
#include "apps/cli/radio_list.h"

#include <bandsaw/metadata.h>
#include <inttypes.h>
#include <string.h>

#define SOAPY_SCHEME "soapy:"

static uint64_t count_stored_frames(const saw_stream *stream) {
    return stream->frames - saw_get_recording_extent(stream).lost_frames;
}

static json_t *build_frequencies_json(const saw_stream *stream) {
    json_t *list = stream->frequencies ? json_array() : NULL;
    for (size_t column = 0; list && column < stream->width; column++) {
        json_array_append_new(list, json_real(stream->frequencies[column]));
    }
    return list;
}

static json_t *build_axes_json(const saw_stream *stream) {
    json_t *axes = json_array();
    for (const saw_axis *axis = stream->axes; axis < stream->axes + stream->axis_count; axis++) {
        json_array_append_new(axes, json_pack("{ss, sI}", "name", saw_get_axis_name(axis->kind),
                                              "size", (json_int_t)axis->size));
    }
    return axes;
}

// Takes ownership of `radios`, which may be NULL.
static saw_status print_json(const saw_stream *stream, json_t *radios) {
    const bool has_length = stream->frames != SAW_UNKNOWN_LENGTH;
    const saw_label time = saw_format_time(stream->time_ns);
    return saw_print_json(
        json_pack("{ss, sf, so?, sI, so, so?, sI, so?, ss?, so*, so*}", "datatype",
                  saw_format_sigmf_type(stream->type).text, "sample_rate", stream->rate,
                  "frequency", stream->has_frequency ? json_real(stream->centre) : NULL, "channels",
                  (json_int_t)stream->width, "axes", build_axes_json(stream), "samples",
                  has_length ? json_integer((json_int_t)count_stored_frames(stream)) : NULL,
                  "samples_lost", (json_int_t)saw_get_recording_extent(stream).lost_frames,
                  "duration", has_length ? json_real((double)stream->frames / stream->rate) : NULL,
                  "datetime", stream->time_ns != SAW_NO_TIME ? time.text : NULL, "frequencies",
                  build_frequencies_json(stream), "radios", radios));
}

static void print_text(const saw_stream *stream) {
    printf("datatype      %s\n", saw_format_sigmf_type(stream->type).text);
    printf("sample_rate   %ssps\n", saw_format_number(stream->rate).text);
    if (stream->has_frequency) {
        printf("frequency     %sHz\n", saw_format_number(stream->centre).text);
    } else {
        puts("frequency     unknown");
    }
    printf("channels      %zu", stream->width);
    if (stream->frequencies) {
        printf(", from %sHz to %sHz", saw_format_number(stream->frequencies[0]).text,
               saw_format_number(stream->frequencies[stream->width - 1]).text);
    }
    if (stream->axis_count) {
        g_autoptr(json_t) axes = build_axes_json(stream);
        g_autofree char *text = saw_format_axes(axes);
        printf("\naxes          %s", text);
    }
    if (stream->frames == SAW_UNKNOWN_LENGTH) {
        puts("\nsamples       unknown");
    } else {
        printf("\nsamples       %" PRIu64 "\n", count_stored_frames(stream));
        if (saw_get_recording_extent(stream).lost_frames) {
            printf("samples_lost  %" PRIu64 "\n", saw_get_recording_extent(stream).lost_frames);
        }
        printf("duration      %.6g s\n", (double)stream->frames / stream->rate);
    }
    if (stream->time_ns != SAW_NO_TIME) {
        printf("datetime      %s\n", saw_format_time(stream->time_ns).text);
    }
}

static saw_status show_all_radios(saw_job *job) {
    json_t *radios = saw_list_radios(job->graph, "");
    if (!radios) {
        return SAW_REFUSED;
    }
    if (saw_get_flag(job, "json")) {
        return saw_print_json(json_pack("{so}", "radios", radios));
    }
    saw_print_radios(radios);
    json_decref(radios);
    return SAW_OK;
}

// Returns NULL for other inputs, and for a radio that its driver does not enumerate.
static json_t *list_matching_radios(const char *input) {
    g_autoptr(saw_graph) graph = g_str_has_prefix(input, SOAPY_SCHEME) ? saw_graph_new(NULL) : NULL;
    return graph ? saw_list_radios(graph, input + strlen(SOAPY_SCHEME)) : NULL;
}

static saw_status show_info(saw_job *job) {
    const bool is_json = saw_get_flag(job, "json");
    if (strcmp(job->operands[0], SOAPY_SCHEME) == 0 && job->argument_count == (size_t)is_json) {
        return show_all_radios(job);
    }
    json_t *radios = list_matching_radios(job->operands[0]);
    saw_add_input_blocks(job, job->operands[0]);
    saw_add_outputs(job, job->input_block, "null_sink");
    if (saw_finalise_flags(job) != SAW_OK || saw_graph_plan(job->graph) != SAW_OK) {
        json_decref(radios);
        return SAW_REFUSED;
    }
    const saw_stream *stream = saw_graph_stream(job->graph, job->input_block);
    if (is_json) {
        return print_json(stream, radios);
    }
    print_text(stream);
    fputs(radios ? "\n" : "", stdout);
    saw_print_radios(radios);
    json_decref(radios);
    return SAW_OK;
}

static const saw_flag_group info_flags = {
    .title = "Output",
    .flags = (const saw_flag[]){{"json", NULL, "Print JSON, with null for unknown values"}, {0}},
};

const saw_command saw_info_command = {
    .name = "info",
    .usage = "INPUT",
    .summary = "Show an input's datatype, rate, frequency, channels, axes and length",
    .details =
        "`bandsaw info soapy:` lists each radio with its rates, gains, antennas and settings.",
    .min_operand_count = 1,
    .max_operand_count = 1,
    .groups = {&saw_input_flags, &info_flags},
    .is_dry_run = true,
    .run = show_info,
};
