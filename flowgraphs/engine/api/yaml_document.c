#include "flowgraphs/engine/api/yaml_document.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { MAX_MEBIBYTES = 4, MAX_BYTES = MAX_MEBIBYTES << 20, MAX_ALIASES = 4096 };

// Text copied from a web page often has these.
#define NO_BREAK_SPACE "\xc2\xa0"
#define NO_BREAK_REMEDY "replace the no-break space (U+00A0) with a plain one"

typedef struct yaml_file {
    saw_graph *graph;
    const char *path;
    char *text;
    size_t bytes;
} yaml_file;

static bool read_text(yaml_file *file) {
    FILE *stream = fopen(file->path, "rbe");
    int error = errno;
    if (stream) {
        file->bytes = fread(file->text, 1, MAX_BYTES + 1, stream);
        error = ferror(stream) ? errno : 0;
        fclose(stream);
    }
    if (error) {
        saw_graph_refuse(file->graph, "cannot read the flowgraph: %s", strerror(error));
    } else if (file->bytes > MAX_BYTES) {
        saw_graph_refuse(file->graph,
                         "a flowgraph is a YAML file of at most %d MiB; check that this is not a "
                         "recording, and keep long lists of taps in a separate file",
                         MAX_MEBIBYTES);
    }
    return !error && file->bytes <= MAX_BYTES;
}

static size_t find_line_at_offset(const yaml_file *file, size_t offset) {
    size_t line = 0;
    for (size_t i = 0; i < offset && i < file->bytes; i++) {
        line += file->text[i] == '\n';
    }
    return line;
}

static const char *find_line_start(const yaml_file *file, size_t line) {
    const char *text = file->text;
    for (const char *is_at_end; line > 0 && (is_at_end = strchr(text, '\n')); line--) {
        text = is_at_end + 1;
    }
    return text;
}

static const char *suggest_fix(const char *line) {
    const size_t length = strcspn(line, "\n");
    if (memchr(line, '\t', strspn(line, " \t"))) {
        return "indent with spaces, since YAML allows no tab there";
    }
    for (const char *cursor = line; (cursor = memmem(cursor, length - (cursor - line), "${", 2));
         cursor++) {
        if (!memchr(line, '"', cursor - line)) {
            return "inside { } or [ ], put a value with a variable in quotes: \"${name}\"";
        }
    }
    if (!strncmp(line, "```", 3)) {
        return "remove this line of Markdown";
    }
    if (memmem(line, length, NO_BREAK_SPACE, 2)) {
        return NO_BREAK_REMEDY;
    }
    if (memchr(line, '\\', length)) {
        return "put text with a backslash in single quotes";
    }
    return "check the indentation, brackets and quotes up to here";
}

static void report_syntax_error(const yaml_file *file, const yaml_parser_t *parser) {
    if (parser->error == YAML_MEMORY_ERROR) {
        saw_graph_refuse(file->graph, "out of memory");
    } else if (parser->error == YAML_READER_ERROR) {
        const size_t line = find_line_at_offset(file, parser->problem_offset);
        saw_graph_at(file->graph, "%s:%zu", file->path, line + 1);
        saw_graph_refuse(file->graph, "%s; a flowgraph is YAML text, saved as UTF-8",
                         parser->problem);
    } else {
        const size_t line = parser->problem_mark.line;
        char context[128] = "";
        if (parser->context && parser->context_mark.line != line) {
            snprintf(context, sizeof context, " %s from line %zu", parser->context,
                     parser->context_mark.line + 1);
        }
        saw_graph_at(file->graph, "%s:%zu", file->path, line + 1);
        saw_graph_refuse(file->graph, "%s%s; %s", parser->problem, context,
                         suggest_fix(find_line_start(file, line)));
    }
}

typedef struct event_counts {
    size_t depth, anchor_count, alias_count, root_count;
} event_counts;

static void count_event(event_counts *counts, const yaml_event_t *event) {
    switch (event->type) {
    case YAML_ALIAS_EVENT:
        counts->alias_count++;
        break;
    case YAML_SCALAR_EVENT:
        counts->anchor_count += event->data.scalar.anchor != NULL;
        counts->root_count += counts->depth == 0 && event->data.scalar.length > 0;
        break;
    case YAML_SEQUENCE_START_EVENT:
        counts->anchor_count += event->data.sequence_start.anchor != NULL;
        counts->root_count += counts->depth++ == 0;
        break;
    case YAML_MAPPING_START_EVENT:
        counts->anchor_count += event->data.mapping_start.anchor != NULL;
        counts->root_count += counts->depth++ == 0;
        break;
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        counts->depth--;
        break;
    default:
        break;
    }
}

static bool check_limits(const yaml_file *file, const event_counts *counts, size_t line) {
    const bool is_too_deep = counts->depth > SAW_MAX_YAML_DEPTH;
    if (!is_too_deep && counts->anchor_count <= MAX_ALIASES && counts->alias_count <= MAX_ALIASES &&
        counts->root_count <= 1) {
        return true;
    }
    saw_graph_at(file->graph, "%s:%zu", file->path, line + 1);
    if (is_too_deep) {
        saw_graph_refuse(file->graph, "nested more than %d deep; a flowgraph needs 4 levels",
                         SAW_MAX_YAML_DEPTH);
    } else if (counts->root_count > 1) {
        saw_graph_refuse(file->graph, "a second YAML document; keep one flowgraph in a file");
    } else {
        saw_graph_refuse(file->graph, "more than %d anchors or aliases; use vars instead",
                         MAX_ALIASES);
    }
    return false;
}

// YAML treats a no-break space as a letter, so the line would not mean what it appears to.
static bool check_spaces(const yaml_file *file, const yaml_event_t *event) {
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE) {
        return true;
    }
    const char *text = (const char *)event->data.scalar.value;
    if (strncmp(text + (*text == '-'), NO_BREAK_SPACE, 2) && !strstr(text, ":" NO_BREAK_SPACE)) {
        return true;
    }
    saw_graph_at(file->graph, "%s:%zu", file->path, event->start_mark.line + 1);
    saw_graph_refuse(file->graph, NO_BREAK_REMEDY);
    return false;
}

// libyaml's time grows with the square of the depth and of the anchors, so these are counted in a
// pass that can stop early, before it builds the document.
static bool check_events(const yaml_file *file, yaml_parser_t *parser) {
    event_counts counts = {0};
    for (bool is_at_end = false; !is_at_end;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) {
            return false;
        }
        count_event(&counts, &event);
        is_at_end = event.type == YAML_STREAM_END_EVENT;
        const bool ok =
            check_limits(file, &counts, event.start_mark.line) && check_spaces(file, &event);
        yaml_event_delete(&event);
        if (!ok) {
            return false;
        }
    }
    if (counts.root_count == 0) {
        saw_graph_refuse(file->graph, "the flowgraph is empty; it needs blocks: and connect:");
    }
    return counts.root_count > 0;
}

// If `document` is NULL, only checks the text.
static bool parse_text(const yaml_file *file, yaml_document_t *document) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) {
        saw_graph_refuse(file->graph, "out of memory");
        return false;
    }
    yaml_parser_set_input_string(&parser, (const unsigned char *)file->text, file->bytes);
    const bool ok = document ? yaml_parser_load(&parser, document) : check_events(file, &parser);
    if (parser.error) {
        report_syntax_error(file, &parser);
    }
    yaml_parser_delete(&parser);
    return ok;
}

bool saw_read_yaml_file(saw_graph *graph, const char *path, yaml_document_t *document) {
    saw_graph_at(graph, "%s", path);
    yaml_file file = {graph, path, g_malloc0(MAX_BYTES + 2), 0};
    const bool ok = read_text(&file) && parse_text(&file, NULL) && parse_text(&file, document);
    g_free(file.text);
    return ok;
}
