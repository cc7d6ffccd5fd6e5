// An open SoapySDR device, and the modules that operate on it. Functions that return int return 0,
// or -1 with `error` set.
#ifndef BANDSAW_IO_SOAPY_DEVICE_H
#define BANDSAW_IO_SOAPY_DEVICE_H

#include "blocks/util/live/radio.h"
#include "blocks/util/live/rtl_tuner.h"

#include <SoapySDR/Device.h>

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SoapySDRKwargs, SoapySDRKwargs_clear)

// Where a driver departs from SoapySDR's documented behaviour.
typedef struct saw_soapy_quirks {
    const char *driver_key;
    // The arguments that its source reads besides its settings, or NULL if they are not all known.
    const char *const *argument_keys;
    enum {
        SAW_RATES_AS_READ_BACK, // within the listed range, the getter shows what the device accepts
        SAW_RATES_UNLIMITED,    // likewise, also outside that range
        SAW_RATES_AS_LISTED,    // the getter returns any request, though only the listed rates work
        SAW_RATES_CONTINUOUS,   // all rates between the listed ones work
    } rates;
    bool is_hackrf;       // see gain.c and stream.c
    saw_type output_type; // for a dry run; SAW_NO_TYPE if it is cf32 or depends on the device
} saw_soapy_quirks;

typedef struct saw_soapy_device {
    SoapySDRDevice *handle;
    size_t channel;
    SoapySDRKwargs identity; // the result of the enumeration
    const saw_soapy_quirks *quirks;
    const saw_rtl_tuner *rtl_tuner; // NULL for other radios
    bool is_remote, is_direct_sampling;
    double software_ppm; // the correction that tuning applies, for a driver that has none
    saw_node *log_node;  // receives warnings about rounded values; NULL to omit them
} saw_soapy_device;

// The first three arguments of most SoapySDR functions.
#define SAW_SOAPY_RX(device) (device)->handle, SOAPY_SDR_RX, (device)->channel

// driver_log.c ------------------------------------------------------------------------------------

// Sends what drivers log on this thread to `node`, or discards it if that is NULL, until
// saw_end_soapy_log. Messages of other threads go to the standard error.
void saw_begin_soapy_log(saw_node *node);
// Returns true if SoapyRemote logged a missing datagram, which it reports in no other way.
bool saw_end_soapy_log(void);
// Sets "the radio cannot `action`" with the driver's latest error, and returns -1.
int saw_set_driver_error(saw_radio_error *error, const char *param, const char *action);

// discovery.c -------------------------------------------------------------------------------------

// Returns the radios that match `arguments`, as an array of SoapySDRKwargs.
GArray *saw_find_soapy_radios(const SoapySDRKwargs *arguments);
// Returns true if `arguments` name one particular radio among those that a driver enumerates.
bool saw_is_soapy_selector(const SoapySDRKwargs *arguments);
// Returns the output type that the driver in `arguments` has, without loading it; cf32 if unknown.
saw_type saw_predict_soapy_type(const SoapySDRKwargs *arguments);
// Sets `error` to the reason why no radio matches `arguments`, and returns -1.
int saw_report_missing_radio(const SoapySDRKwargs *arguments, saw_radio_error *error);
// Copies the keys of `identity` that select the same radio after it is plugged in again.
void saw_copy_stable_identity(const SoapySDRKwargs *identity, SoapySDRKwargs *arguments);
// Returns those keys as an INPUT, such as "soapy:driver=rtlsdr,serial=1". The caller frees it.
char *saw_format_soapy_selector(const SoapySDRKwargs *identity);
// Opens the radio `identity`, with the further `arguments`. Close it also after a failure.
int saw_open_soapy_device(saw_soapy_device *device, const SoapySDRKwargs *identity,
                          const SoapySDRKwargs *arguments, saw_radio_error *error);
void saw_close_soapy_device(saw_soapy_device *device);

// settings.c --------------------------------------------------------------------------------------

typedef enum saw_soapy_scope {
    SAW_SCOPE_DEVICE,
    SAW_SCOPE_CHANNEL,
    SAW_SCOPE_STREAM,
    SAW_SCOPE_COUNT
} saw_soapy_scope;

// The caller frees the result with SoapySDRArgInfoList_clear.
SoapySDRArgInfo *saw_list_soapy_settings(const saw_soapy_device *device, saw_soapy_scope scope,
                                         size_t *count);
// Validates `arguments`, and adds each one that is a setting to `settings[scope]`.
int saw_parse_soapy_settings(const saw_soapy_device *device, const SoapySDRKwargs *arguments,
                             SoapySDRKwargs settings[SAW_SCOPE_COUNT], saw_radio_error *error);
// Writes `settings[scope]`, for the device or the channel.
int saw_write_soapy_settings(saw_soapy_device *device,
                             const SoapySDRKwargs settings[SAW_SCOPE_COUNT], saw_soapy_scope scope,
                             saw_radio_error *error);

// tuning.c ----------------------------------------------------------------------------------------

// These return an ascending array of SoapySDRRange, which is empty if the driver lists none.
GArray *saw_get_soapy_rates(const saw_soapy_device *device);
GArray *saw_get_soapy_frequencies(const saw_soapy_device *device);
GArray *saw_get_soapy_bandwidths(const saw_soapy_device *device);

// Logs a warning if `actual` differs from `requested` by more than `tolerance`.
void saw_log_rounded_value(const saw_soapy_device *device, const char *param, double requested,
                           double actual, double tolerance);
int saw_set_soapy_antenna(const saw_soapy_device *device, const char *name, saw_radio_error *error);
int saw_set_soapy_bandwidth(const saw_soapy_device *device, double bandwidth,
                            saw_radio_error *error);
int saw_set_soapy_ppm(saw_soapy_device *device, double ppm, saw_radio_error *error);
// These replace the value by the radio's. NaN programs the driver's default, which SoapyRTLSDR
// reports but never sets. The frequency stays NaN if the driver has no default.
int saw_set_soapy_rate(const saw_soapy_device *device, double *rate, saw_radio_error *error);
int saw_set_soapy_frequency(const saw_soapy_device *device, double *frequency,
                            saw_radio_error *error);

// gain.c ------------------------------------------------------------------------------------------

// `text` is decibels, "auto", or stages such as "LNA=24,VGA=20".
int saw_set_soapy_gain(const saw_soapy_device *device, const char *text, saw_radio_error *error);
GStrv saw_list_soapy_gain_stages(const saw_soapy_device *device);
SoapySDRRange saw_get_soapy_gain_range(const saw_soapy_device *device);

// stream.c ----------------------------------------------------------------------------------------

typedef struct saw_soapy_stream {
    SoapySDRStream *handle;
    saw_type native_type, type; // the driver's, and the block's output
    float scale;                // from `native_type` to `type`
    size_t transfer_frames;
    uint8_t *native_samples; // NULL if `scale` is 1
    bool is_active, has_read, ended_abruptly;
    uint64_t overflow_count; // for the caller to count and clear
} saw_soapy_stream;

// Close the stream also after a failure.
int saw_open_soapy_stream(const saw_soapy_device *device, const SoapySDRKwargs *arguments,
                          saw_soapy_stream *stream, saw_radio_error *error);
int saw_activate_soapy_stream(const saw_soapy_device *device, saw_soapy_stream *stream,
                              saw_radio_error *error);
// As saw_radio_driver.read.
int saw_read_soapy_stream(const saw_soapy_device *device, saw_soapy_stream *stream,
                          saw_transfer *transfer, saw_radio_error *error);
void saw_close_soapy_stream(const saw_soapy_device *device, saw_soapy_stream *stream);

// soapy_inventory.c -------------------------------------------------------------------------------

extern const saw_block saw_soapy_inventory_block;

#endif
