// The standard jobs of `bandsaw bench`, and the parser for KIND NAME=VALUE[,VALUE ...] ...
#include "apps/bench/bench.h"

#include <string.h>

const char *const saw_bench_gpu_jobs[] = {
    "channelizer channels=16,64,256,1024,4096,200,1000,16384,65536",
    "channelizer channels=64,1024,4096 oversample=2",
    "channelizer channels=1024 oversample=2 taps_per_channel=28",
    "channelizer channels=256 format=cs8",
    "fft-multiply-ifft size=1024,4096",
    "filter taps=129,1025",
    "fft size=64,1024,16384",
    "channelizer channels=1024 format=cs8 from=host to=host",
    "channelizer channels=1024 keep=32 format=cs8 from=host,file to=host",
    "channelizer channels=1024 format=cs8 from=host to=zmq",
    "fm channels=4096 oversample=1,2 open=10 audio_decimation=3 format=cs8 from=host to=host",
    "tuner channels=1000 format=cs8 from=host to=host",
    "scan bursts=8 format=cs8 from=host to=host",
    "fft2d size=256,3072",
    "matrix inputs=8,64",
    "correction format=cf32,cu8",
    NULL,
};

const char *const saw_bench_cpu_jobs[] = {
    "channelizer channels=64,1024,4096 threads=1",
    "channelizer channels=64,256,1024 oversample=2 threads=1",
    "channelizer channels=1024 oversample=2 taps_per_channel=28 threads=1",
    "channelizer channels=1024",
    "filter taps=129,1025",
    "fft-multiply-ifft size=1024",
    "chain blocks=10",
    "fm channels=192 format=cu8 from=file to=zmq",
    "scan bursts=8 format=cs8 from=host to=host",
    "tuner channels=600 decimation=2400 demod=fm format=s16 threads=1",
    "correction format=cu8 threads=1",
    NULL,
};

static const saw_param common_params[] = {
    SAW_BENCH_CHOICE("format", "cf32", "cf32|cs16|cs8|cu8|f32|s16"),
    SAW_BENCH_CHOICE("from", "device", "device|host|file"),
    SAW_BENCH_CHOICE("to", "device", "device|host|zmq"),
    SAW_BENCH_INTEGER("threads", "0", 0, 1024),
    {0},
};

// Returns the index of the parameter `name`, or -1.
static int find_param(const saw_bench *bench, const char *name) {
    for (int i = 0; bench->params[i].name; i++) {
        if (!strcmp(bench->params[i].name, name)) {
            return i;
        }
    }
    return -1;
}

const char *saw_bench_get_text(const saw_bench *bench, const char *param) {
    const int index = find_param(bench, param);
    return index < 0 ? "" : bench->values[index].text;
}

// The engine accepts a ratio, such as 32/27, for any number.
double saw_bench_get_number(const saw_bench *bench, const char *param) {
    double value = 0, denominator = 1;
    const char *end = saw_scan_number(saw_bench_get_text(bench, param), &value);
    return end && *end == '/' && saw_parse_number(end + 1, &denominator) ? value / denominator
                                                                         : value;
}

size_t saw_bench_get_count(const saw_bench *bench, const char *param) {
    return (size_t)saw_bench_get_number(bench, param);
}

bool saw_bench_has_value(const saw_bench *bench, const char *param, const char *value) {
    return !g_ascii_strcasecmp(saw_bench_get_text(bench, param), value);
}

saw_type saw_bench_get_format(const saw_bench *bench) {
    return saw_parse_type(saw_bench_get_text(bench, "format"));
}

// Includes the kind's first parameter, and each other one that differs from its default.
char *saw_bench_format_name(const saw_bench *bench) {
    GString *name = g_string_new(bench->kind->name);
    for (size_t i = 0; bench->params[i].name; i++) {
        if ((i == 0 && bench->kind->params->name) ||
            strcmp(bench->values[i].text, bench->params[i].default_value)) {
            g_string_append_printf(name, " %s=%s", bench->params[i].name, bench->values[i].text);
        }
    }
    return g_string_free(name, false);
}

static saw_status select_kind(saw_bench *bench, const char *name) {
    g_autoptr(GString) names = g_string_new(NULL);
    for (const saw_bench_kind *const *kind = saw_bench_kinds; *kind; kind++) {
        saw_append_item(names, ", ", (*kind)->name);
        bench->kind = strcmp(name, (*kind)->name) ? bench->kind : *kind;
    }
    if (!bench->kind) {
        saw_report_error("unknown job kind '%s'; start with one of %s", name, names->str);
        return SAW_REFUSED;
    }
    const saw_param *tables[] = {bench->kind->params, common_params};
    for (size_t table = 0, index = 0; table < G_N_ELEMENTS(tables); table++) {
        for (const saw_param *param = tables[table]; param->name; param++, index++) {
            bench->params[index] = *param;
            g_strlcpy(bench->values[index].text, param->default_value, sizeof(saw_label));
        }
    }
    return SAW_OK;
}

// The engine validates `value` as the parameter of a block in a graph that never runs.
static saw_status set_value(saw_bench *bench, int index, const char *value) {
    const saw_block block = {.type = "bench_job", .help = "", .params = bench->params};
    g_autoptr(saw_graph) graph = saw_graph_new(NULL);
    if (!graph) {
        return saw_report_error("out of memory");
    }
    char *text = bench->values[index].text;
    if (g_strlcpy(text, value, sizeof(saw_label)) >= sizeof(saw_label)) {
        return saw_report_error("%s: '%s' is longer than %zu characters", bench->params[index].name,
                                value, sizeof(saw_label) - 1);
    }
    saw_graph_register(graph, &block);
    saw_graph_add(graph, "job", block.type);
    const saw_status status = saw_graph_set(graph, "job", bench->params[index].name, text);
    return status == SAW_OK ? SAW_OK : saw_report_error("%s", saw_graph_error(graph));
}

// Visits each combination of the values in `words`, which are NAME=VALUE[,VALUE ...] or empty.
static saw_status expand_values(saw_bench *bench, char **words, saw_bench_visitor *visit,
                                void *context) {
    if (!*words || !**words) {
        return *words ? expand_values(bench, words + 1, visit, context) : visit(bench, context);
    }
    g_auto(GStrv) fields = g_strsplit_set(*words, "=,", -1);
    const int index = (*words)[strlen(fields[0])] == '=' ? find_param(bench, fields[0]) : -1;
    if (index < 0) {
        g_autoptr(GString) names = g_string_new(NULL);
        for (const saw_param *param = bench->params; param->name; param++) {
            saw_append_item(names, ", ", param->name);
        }
        return saw_report_error("'%s' is not NAME=VALUE with a parameter of %s: %s", *words,
                                bench->kind->name, names->str);
    }
    g_auto(GStrv) values = g_strsplit(strchr(*words, '=') + 1, ",", -1);
    saw_status status = *values ? SAW_OK : set_value(bench, index, "");
    for (char **value = values; *value && status == SAW_OK; value++) {
        status = set_value(bench, index, *value);
        status = status == SAW_OK ? expand_values(bench, words + 1, visit, context) : status;
    }
    return status;
}

saw_status saw_bench_for_each_job(const char *specification, saw_bench_visitor *visit,
                                  void *context) {
    saw_bench bench = {0};
    g_auto(GStrv) words = g_strsplit(specification, " ", -1);
    const saw_status status = select_kind(&bench, *words ? *words : "");
    return status == SAW_OK ? expand_values(&bench, words + 1, visit, context) : status;
}
