// Reads the fields of an HTTP request, and writes the response.
#include "blocks/services/monitor/monitor.h"

#include <string.h>

enum { QUERY_VALUE_TOO_LONG = -2 }; // from mg_get_var

bool saw_has_http_method(saw_http_request request, const char *method) {
    return g_str_equal(mg_get_request_info(request.connection)->request_method, method);
}

saw_label saw_get_query_param(saw_http_request request, const char *name) {
    const char *query = mg_get_request_info(request.connection)->query_string;
    saw_label value = {0};
    if (query && mg_get_var(query, strlen(query), name, value.text, sizeof value.text) ==
                     QUERY_VALUE_TOO_LONG) {
        return (saw_label){"(too long)"};
    }
    return value;
}

static bool send_header(saw_http_request request, int status, const char *content_type) {
    return mg_printf(request.connection,
                     "HTTP/1.1 %d %s\r\n"
                     "Content-Type: %s\r\n"
                     "Allow: GET, HEAD\r\n"
                     "Cache-Control: no-store\r\n"
                     "Connection: close\r\n"
                     "Content-Security-Policy: default-src 'self'; base-uri 'none'; "
                     "form-action 'none'; frame-ancestors 'none'\r\n"
                     "Cross-Origin-Resource-Policy: same-origin\r\n"
                     "X-Content-Type-Options: nosniff\r\n\r\n",
                     status, mg_get_response_code_text(request.connection, status),
                     content_type) > 0 &&
           !saw_has_http_method(request, "HEAD");
}

bool saw_send_http_header(saw_http_request request, const char *content_type) {
    return send_header(request, 200, content_type);
}

void saw_send_http_error(saw_http_request request, int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *valid_message = g_utf8_make_valid(message, -1); // it may quote the request
    if (send_header(request, status, "text/plain; charset=utf-8")) {
        mg_printf(request.connection, "%s\n", valid_message);
    }
}

bool saw_send_http_body(saw_http_request request, const void *data, size_t byte_count) {
    return mg_write(request.connection, data, byte_count) == (int)byte_count;
}

bool saw_send_json_line(saw_http_request request, json_t *json) {
    g_autofree char *line = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(json);
    if (!line) {
        return false;
    }
    const size_t length = strlen(line);
    line[length] = '\n';
    return saw_send_http_body(request, line, length + 1);
}
