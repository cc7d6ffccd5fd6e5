// Loads and stores single samples, with their type conversions and the adjacent maps.

template <int BYTES> struct Word;
template <> struct Word<1> { typedef uint8_t Type; };
template <> struct Word<2> { typedef uint16_t Type; };
template <> struct Word<4> { typedef uint32_t Type; };
template <> struct Word<8> { typedef uint64_t Type; };

// A sample in its stored type, aligned so that one instruction loads or stores it.
template <int TYPE> struct Stored {
    static constexpr int BYTES = TYPE & SAW_COMPONENT_BYTES,
                         COMPONENT_COUNT = TYPE & SAW_COMPLEX ? 2 : 1;
    alignas(BYTES *COMPONENT_COUNT) typename Word<BYTES>::Type components[COMPONENT_COUNT];
};
typedef Stored<INPUT_TYPE> Input;
typedef Stored<OUTPUT_TYPE> Output;

// `index` counts from the launch's first input sample.
SAW_INLINE saw_cf32 decode_sample(const Arguments &a, Input stored, int index) {
    const float re = saw_decode(INPUT_TYPE, stored.components[0]);
    const float im = Input::COMPONENT_COUNT == 2
                         ? saw_decode(INPUT_TYPE, stored.components[Input::COMPONENT_COUNT - 1])
                         : 0;
    return apply_maps_before_load(a, saw_complex(re, im), a.first_row * HOP + index, 0);
}

SAW_INLINE saw_cf32 read_sample(const Arguments &a, int index) {
    return decode_sample(a, ((const Input *)a.input)[index], index);
}

// Returns the column that is written to index `slot` of an output row.
SAW_INLINE uint32_t get_kept_column(const Arguments &a, uint32_t slot) {
    return KEEP_STRIDE ? (KEEP_FIRST + slot * KEEP_STRIDE) % SIZE : a.columns[slot];
}

SAW_INLINE void write_sample(const Arguments &a, saw_cf32 value, uint32_t row, uint32_t slot,
                             uint32_t &clipped_count) {
    value = apply_maps_after_keep(a, value, a.first_row + row, slot);
    Output stored;
    uint32_t clipped_components = 0;
    stored.components[0] = saw_encode(OUTPUT_TYPE, value.re, &clipped_components);
    if (Output::COMPONENT_COUNT == 2) {
        stored.components[Output::COMPONENT_COUNT - 1] =
            saw_encode(OUTPUT_TYPE, value.im, &clipped_components);
    }
    clipped_count += clipped_components != 0;
    Output *output_row = (Output *)a.output + (size_t)row * KEEP_COUNT;
    // A streaming store leaves L2 to the fold's input. For narrow input types it is a net loss.
    if (IS_SLIDING && INPUT_TYPE == SAW_CF32 && OUTPUT_TYPE == SAW_CF32) {
        __stcs((float2 *)(output_row + slot), make_float2(value.re, value.im));
    } else {
        output_row[slot] = stored;
    }
}
