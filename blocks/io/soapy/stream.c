// Reads a SoapySDR receive stream in the radio's native format.
#include "blocks/io/soapy/device.h"
#include "kernels/portable/sample_codec.h"

#include <SoapySDR/Formats.h>
#include <string.h>

enum { READ_TIMEOUT_US = 100000, EMPTY_READ_PAUSE_US = 1000, MAX_TRANSFER_FRAMES = 1 << 20 };

// Samples keep the native type if the radio's full scale is that type's. The driver converts a
// format that bandsaw lacks, such as packed 12 bits.
int saw_open_soapy_stream(const saw_soapy_device *device, const SoapySDRKwargs *arguments,
                          saw_soapy_stream *stream, saw_radio_error *error) {
    double full_scale = 0;
    char *format = SoapySDRDevice_getNativeStreamFormat(SAW_SOAPY_RX(device), &full_scale);
    stream->native_type = format && full_scale > 0 ? saw_parse_type(format) : SAW_NO_TYPE;
    stream->handle = SoapySDRDevice_setupStream(device->handle, SOAPY_SDR_RX,
                                                stream->native_type ? format : SOAPY_SDR_CF32,
                                                &device->channel, 1, arguments);
    SoapySDR_free(format);
    if (!stream->handle) {
        return saw_set_driver_error(error, "args", "set up its stream");
    }
    if (!stream->native_type) {
        stream->native_type = SAW_CF32;
        full_scale = 1;
    }
    const saw_type type = stream->native_type;
    const int bit_count = 8 * (type & SAW_COMPONENT_BYTES);
    stream->scale = (float)((type & SAW_FLOAT ? 1 : ldexp(1, bit_count - 1)) / full_scale);
    stream->type = stream->scale == 1 ? type : saw_float_type(type);
    const size_t mtu = SoapySDRDevice_getStreamMTU(device->handle, stream->handle);
    stream->transfer_frames = mtu && mtu < MAX_TRANSFER_FRAMES ? mtu : MAX_TRANSFER_FRAMES;
    if (stream->scale != 1) {
        stream->native_samples = g_malloc_n(stream->transfer_frames, saw_sample_bytes(type));
    }
    return 0;
}

int saw_activate_soapy_stream(const saw_soapy_device *device, saw_soapy_stream *stream,
                              saw_radio_error *error) {
    const int result = SoapySDRDevice_activateStream(device->handle, stream->handle, 0, 0, 0);
    stream->is_active = result == 0;
    return result ? saw_set_radio_error(error, NULL, "the stream cannot start: %s %s",
                                        SoapySDR_errToStr(result), SoapySDRDevice_lastError())
                  : 0;
}

void saw_close_soapy_stream(const saw_soapy_device *device, saw_soapy_stream *stream) {
    if (stream->is_active) {
        (void)SoapySDRDevice_deactivateStream(device->handle, stream->handle, 0, 0);
    }
    if (stream->handle) {
        (void)SoapySDRDevice_closeStream(device->handle, stream->handle);
    }
    g_free(stream->native_samples);
    *stream = (saw_soapy_stream){0};
}

// SoapyHackRF writes a transfer that completes while a buffer is acquired into the wrong slot of
// its ring: that transfer is lost, and the skipped slot is later returned with its old samples.
// Releasing before the copy makes this rare, and a marker in each consumed slot exposes it.
static int read_hackrf_buffer(const saw_soapy_device *device, const saw_soapy_stream *stream,
                              uint8_t *samples) {
    static const char marker[] = "this buffer was already consumed";
    size_t slot;
    const void *buffer = NULL;
    const int result =
        SoapySDRDevice_acquireReadBuffer(device->handle, stream->handle, &slot, &buffer, &(int){0},
                                         &(long long){0}, READ_TIMEOUT_US);
    if (result <= 0 || (size_t)result > stream->transfer_frames) {
        return result;
    }
    SoapySDRDevice_releaseReadBuffer(device->handle, stream->handle, slot);
    memcpy(samples, buffer, (size_t)result * saw_sample_bytes(stream->native_type));
    memcpy((void *)buffer, marker, sizeof marker);
    return memcmp(samples, marker, sizeof marker) == 0 ? SOAPY_SDR_OVERFLOW : result;
}

SAW_INLINE void rescale_components(saw_type type, const uint8_t *input, float *output, size_t count,
                                   float scale) {
    const size_t size = (size_t)(type & SAW_COMPONENT_BYTES);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, input + i * size, size);
        output[i] = saw_decode(type, bits) * scale;
    }
}

static void rescale_samples(const saw_soapy_stream *stream, saw_transfer *transfer) {
    const size_t count = transfer->frame_count * (stream->type & SAW_COMPLEX ? 2 : 1);
    float *output = (float *)transfer->samples;
    if (stream->native_type == SAW_CS16) { // a constant type lets the common case vectorise
        rescale_components(SAW_CS16, stream->native_samples, output, count, stream->scale);
    } else {
        rescale_components(stream->native_type, stream->native_samples, output, count,
                           stream->scale);
    }
}

int saw_read_soapy_stream(const saw_soapy_device *device, saw_soapy_stream *stream,
                          saw_transfer *transfer, saw_radio_error *error) {
    uint8_t *buffer = stream->native_samples ? stream->native_samples : transfer->samples;
    int flags = 0;
    long long time_ns = 0;
    const int result =
        device->quirks->is_hackrf && !device->is_remote
            ? read_hackrf_buffer(device, stream, buffer)
            : SoapySDRDevice_readStream(device->handle, stream->handle, (void *[]){buffer},
                                        stream->transfer_frames, &flags, &time_ns, READ_TIMEOUT_US);
    if (result == SOAPY_SDR_OVERFLOW || result == SOAPY_SDR_CORRUPTION) {
        stream->overflow_count++;
        transfer->follows_reported_loss = true;
        return 0;
    }
    // An unplugged Airspy or Pluto returns one of these without waiting. SoapyRemote sends a
    // datagram for each such read, and a pause here would let those queue before the samples.
    if (result == SOAPY_SDR_TIMEOUT || result == 0) {
        if (!device->is_remote) {
            g_usleep(EMPTY_READ_PAUSE_US);
        }
        return 0;
    }
    if (result < 0 || (size_t)result > stream->transfer_frames) {
        return saw_set_radio_error(error, NULL,
                                   "its stream failed with %s; check the radio's cable and power",
                                   SoapySDR_errToStr(result));
    }
    // SoapySDRServer is already reading when the stream is activated. SoapyRTLSDR therefore clears
    // its buffers one read late, and drops the rest of the first transfer.
    const bool is_isolated = device->is_remote && !stream->has_read;
    stream->has_read = true;
    transfer->frame_count = is_isolated ? 0 : (size_t)result;
    transfer->timestamp_ns = flags & SOAPY_SDR_HAS_TIME ? time_ns : SAW_NO_TIME;
    transfer->follows_reported_loss = stream->ended_abruptly;
    stream->ended_abruptly = flags & SOAPY_SDR_END_ABRUPT;
    if (stream->native_samples) {
        rescale_samples(stream, transfer);
    }
    return 0;
}
