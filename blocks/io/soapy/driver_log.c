// Routes the drivers' log messages. SoapySDR has one handler for the whole process.
#include "blocks/io/soapy/device.h"

#include <SoapySDR/Logger.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct {
    bool is_active, has_missing_datagram;
    saw_node *node;
} thread_log;

static void handle_message(SoapySDRLogLevel level, const char *message) {
    if (level == SOAPY_SDR_SSI) { // one letter for each overflow or sequence error
        thread_log.has_missing_datagram |= strcmp(message, "S") == 0;
    } else if (!thread_log.is_active) {
        (void)fprintf(stderr, "SoapySDR: %s\n", message);
    } else if (thread_log.node) {
        saw_log(thread_log.node, SAW_LOG_WARNING, "driver: %s", message);
    }
}

static void install_handler(void) {
    if (!g_getenv("SOAPY_SDR_LOG_LEVEL")) {
        SoapySDR_setLogLevel(SOAPY_SDR_WARNING);
    }
    SoapySDR_registerLogHandler(handle_message);
}

void saw_begin_soapy_log(saw_node *node) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    thread_log.is_active = true;
    thread_log.has_missing_datagram = false;
    thread_log.node = node;
}

bool saw_end_soapy_log(void) {
    thread_log.is_active = false;
    return thread_log.has_missing_datagram;
}

int saw_set_driver_error(saw_radio_error *error, const char *param, const char *action) {
    const char *message = SoapySDRDevice_lastError();
    return saw_set_radio_error(error, param, "the radio cannot %s: %.*s", action,
                               (int)strcspn(message, "\n"), message);
}
