// The passes before, between and after the FFTs of portable/extract.h, with one thread per item.
// The host prepends that file and sample_codec.h. It also defines TYPE, the input's sample type,
// and Component, an unsigned integer of the size of one component of TYPE.
constexpr int COMPONENT_COUNT = TYPE & SAW_COMPLEX ? 2 : 1;

struct Arguments {
    saw_extract_arguments extract;
    uint32_t pass;
};

static __device__ void load_sample(const saw_extract_arguments &extract, uint32_t item) {
    const uint32_t size = extract.forward_size;
    const size_t sample = (size_t)(item / size) * saw_get_extract_hop(size) + item % size;
    const Component *encoded = (const Component *)extract.input + sample * COMPONENT_COUNT;
    extract.output[item] =
        saw_complex(saw_sanitise_value(saw_decode(TYPE, encoded[0])),
                    COMPONENT_COUNT == 2 ? saw_sanitise_value(saw_decode(TYPE, encoded[1])) : 0);
}

static __device__ void gather_bin(const saw_extract_arguments &extract, uint32_t item) {
    const int32_t bin_offset = saw_get_extract_bin_offset(&extract, item);
    const saw_cf32 *spectrum = (const saw_cf32 *)extract.input +
                               (size_t)(item / extract.inverse_size) * extract.forward_size;
    extract.output[item] =
        saw_scale(spectrum[(extract.centre_bin + bin_offset) & (extract.forward_size - 1)],
                  saw_get_extract_gain(&extract, bin_offset));
}

static __device__ void pack_sample(const saw_extract_arguments &extract, uint32_t item) {
    saw_packet *packet = (saw_packet *)extract.output;
    if (item == 0) {
        *packet = extract.header;
    }
    if (item < extract.header.samples) {
        ((saw_cf32 *)(packet + 1))[item] =
            ((const saw_cf32 *)extract.input)[saw_get_extract_sample_index(&extract, item)];
    }
}

extern "C" __global__ void run_extract_pass(const __grid_constant__ Arguments arguments) {
    const uint32_t item = blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= arguments.extract.item_count) {
        return;
    }
    if (arguments.pass == 0) {
        load_sample(arguments.extract, item);
    } else if (arguments.pass == 1) {
        gather_bin(arguments.extract, item);
    } else {
        pack_sample(arguments.extract, item);
    }
}
