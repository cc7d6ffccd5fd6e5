#include "blocks/io/spectrogram/image.h"

#include <cairo.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>

// Fontconfig refers to memory by offsets, so LeakSanitizer reports its cache as leaked.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define DISABLE_LEAK_CHECK() __lsan_disable()
#define ENABLE_LEAK_CHECK() __lsan_enable()
#else
#define DISABLE_LEAK_CHECK()
#define ENABLE_LEAK_CHECK()
#endif

// In pixels.
enum { LEFT_MARGIN = 76, TOP_MARGIN = 34, RIGHT_MARGIN = 92, BOTTOM_MARGIN = 54 };
enum { TICK_LENGTH = 5, BAR_WIDTH = 14, BAR_SPACING = 14, BOX_MARGIN = 2 };
enum { MIN_HORIZONTAL_TICK_SPACING = 110, MIN_VERTICAL_TICK_SPACING = 60 };
enum { FONT_SIZE = 14, DIGIT_HEIGHT = 10, TITLE_BASELINE = 20, TITLE_MARGIN = 11 };

enum { COLOUR_STEP_COUNT = 96 }; // few enough to compress well
enum { MIN_DB = -460, MAX_DB = 390, MIN_RANGE_DB = 30, MAX_RANGE_DB = 100, NOISE_MARGIN_DB = 4 };

// 0xRRGGBB, the layout of CAIRO_FORMAT_RGB24.
enum { BACKGROUND = 0xffffff, FOREGROUND = 0x1e1e24, GAP_COLOUR = 0x808080, BOX_COLOUR = 0x50ffdc };

typedef cairo_rectangle_int_t rectangle;

// Maps 0 to 1 to a colour. Lightness increases monotonically, so it is also readable in greyscale.
static uint32_t map_colour(double fraction) {
    static const uint8_t stops[][3] = {{4, 6, 24},     {34, 26, 98},   {112, 36, 130},
                                       {196, 60, 96},  {244, 126, 44}, {252, 204, 80},
                                       {255, 252, 224}};
    const int last = G_N_ELEMENTS(stops) - 1;
    const double position =
        round(fmin(fmax(fraction, 0), 1) * COLOUR_STEP_COUNT) / COLOUR_STEP_COUNT * last;
    const int index = MIN((int)position, last - 1);
    uint32_t colour = 0;
    for (int i = 0; i < 3; i++) {
        const int from = stops[index][i], to = stops[index + 1][i];
        colour = colour << 8 | (uint32_t)lround(from + (position - index) * (to - from));
    }
    return colour;
}

// Returns the range in dB from just below the noise, estimated as the 20th percentile, to the peak.
static saw_range choose_levels(const saw_spectrogram *plot) {
    size_t histogram[MAX_DB - MIN_DB] = {0};
    size_t total_count = 0;
    int peak = 0;
    for (size_t i = 0; i < (size_t)plot->line_count * (size_t)plot->column_count; i++) {
        if (plot->powers[i] > 0) {
            const int level = (int)(10 * log10f(plot->powers[i]) - MIN_DB);
            peak = MAX(level, peak);
            histogram[level]++;
            total_count++;
        }
    }
    int noise = 0;
    for (size_t cumulative_count = histogram[0]; cumulative_count < total_count / 5;) {
        cumulative_count += histogram[++noise];
    }
    const double high = total_count ? peak + 1 + MIN_DB : 0;
    const double low = fmax(noise + MIN_DB - NOISE_MARGIN_DB, high - MAX_RANGE_DB);
    return plot->range_db > 0 ? (saw_range){high - plot->range_db, high}
                              : (saw_range){low, fmax(high, low + MIN_RANGE_DB)};
}

static double normalise_to_range(saw_range range, double value) {
    return (value - range.low) / (range.high - range.low);
}

// Drawing -----------------------------------------------------------------------------------------

static void set_colour(cairo_t *cairo, uint32_t colour) {
    cairo_set_source_rgb(cairo, (colour >> 16) / 255.0, (colour >> 8 & 255) / 255.0,
                         (colour & 255) / 255.0);
}

static void fill_rectangle(cairo_t *cairo, int x, int y, int width, int height) {
    cairo_rectangle(cairo, x, y, width, height);
    cairo_fill(cairo);
}

// Draws a line of one pixel just outside `area`.
static void draw_border(cairo_t *cairo, rectangle area) {
    cairo_rectangle(cairo, area.x - 0.5, area.y - 0.5, area.width + 1, area.height + 1);
    cairo_stroke(cairo);
}

// `alignment` is the fraction of the text's width that lies to the left of `x`.
static void draw_text(cairo_t *cairo, double x, double baseline, double alignment,
                      const char *text) {
    cairo_text_extents_t extents;
    cairo_text_extents(cairo, text, &extents);
    cairo_move_to(cairo, round(x - alignment * extents.x_advance), round(baseline));
    cairo_show_text(cairo, text);
    cairo_new_path(cairo);
}

// Fontconfig cannot be queried for this: without a configuration, any query prints an error.
static bool has_font_configuration(void) {
    const char *path = g_getenv("FONTCONFIG_FILE");
    return g_getenv("FONTCONFIG_PATH") ||
           g_file_test(path ? path : "/etc/fonts/fonts.conf", G_FILE_TEST_EXISTS);
}

// "@cairo:" is Cairo's built-in font, which it also uses if no font is installed.
static void select_font(cairo_t *cairo) {
    cairo_select_font_face(cairo, has_font_configuration() ? "DejaVu Sans" : "@cairo:",
                           CAIRO_FONT_SLANT_NORMAL, CAIRO_FONT_WEIGHT_NORMAL);
    cairo_set_font_size(cairo, FONT_SIZE);
    cairo_font_options_t *options = cairo_font_options_create();
    cairo_font_options_set_antialias(options, CAIRO_ANTIALIAS_GRAY);
    cairo_set_font_options(cairo, options);
    cairo_font_options_destroy(options);
}

// Axes --------------------------------------------------------------------------------------------

typedef struct axis_unit {
    double scale;
    const char *name;
} axis_unit;

// Returns the largest of the ascending `units` in which `value` is at least 2, or else the first.
static axis_unit choose_unit(const axis_unit *units, double value) {
    while (units[1].name && 2 * units[1].scale <= value) {
        units++;
    }
    return *units;
}

static saw_range convert_to_unit(saw_range range, axis_unit unit) {
    return (saw_range){range.low / unit.scale, range.high / unit.scale};
}

typedef enum axis_side { SIDE_BOTTOM, SIDE_LEFT, SIDE_RIGHT } axis_side;

// The tick step is 1, 2 or 5 times a power of ten. `range.low` is at the left or the top.
static void draw_ticks(cairo_t *cairo, rectangle area, axis_side side, saw_range range) {
    const int pixels = side == SIDE_BOTTOM ? area.width : area.height;
    const double min_step =
        fabs(range.high - range.low) / pixels *
        (side == SIDE_BOTTOM ? MIN_HORIZONTAL_TICK_SPACING : MIN_VERTICAL_TICK_SPACING);
    const double decade = pow(10, floor(log10(min_step)));
    const double step = decade * (min_step > 5 * decade ? 10 : min_step > 2 * decade ? 5 : 2);
    const double first = ceil(fmin(range.low, range.high) / step);
    const int left = area.x - 1, right = area.x + area.width + 1, bottom = area.y + area.height + 1;
    for (int i = 0; i < pixels && (first + i) * step <= fmax(range.low, range.high); i++) {
        const double value = (first + i) * step;
        const int offset = (int)fmin(normalise_to_range(range, value) * pixels, pixels - 1);
        const int x = area.x + offset, y = area.y + offset;
        char label[32];
        snprintf(label, sizeof label, "%.*f", (int)fmax(ceil(-log10(step) - 1e-9), 0), value);
        if (side == SIDE_BOTTOM) {
            fill_rectangle(cairo, x, bottom, 1, TICK_LENGTH);
            draw_text(cairo, x, bottom + 2 * TICK_LENGTH + DIGIT_HEIGHT, 0.5, label);
        } else if (side == SIDE_LEFT) {
            fill_rectangle(cairo, left - TICK_LENGTH, y, TICK_LENGTH, 1);
            draw_text(cairo, left - 2 * TICK_LENGTH, y + DIGIT_HEIGHT / 2.0, 1, label);
        } else {
            fill_rectangle(cairo, right, y, TICK_LENGTH, 1);
            draw_text(cairo, right + 2 * TICK_LENGTH, y + DIGIT_HEIGHT / 2.0, 0, label);
        }
    }
}

static void draw_axes(cairo_t *cairo, rectangle area, const saw_spectrogram *plot) {
    // Cairo's built-in font is a user font, and covers only ASCII.
    const bool is_ascii_font =
        cairo_scaled_font_get_type(cairo_get_scaled_font(cairo)) == CAIRO_FONT_TYPE_USER;
    const axis_unit frequency_units[] = {{1, "Hz"}, {1e3, "kHz"}, {1e6, "MHz"}, {0}};
    const axis_unit time_units[] = {
        {1e-6, is_ascii_font ? "us" : "\u00b5s"}, {1e-3, "ms"}, {1, "s"}, {3600, "h"}, {0}};
    const axis_unit frequency_unit =
        choose_unit(frequency_units, fmax(-plot->hertz.low, plot->hertz.high));
    const axis_unit time_unit = choose_unit(time_units, plot->seconds.high);
    set_colour(cairo, FOREGROUND);
    draw_border(cairo, area);
    draw_ticks(cairo, area, SIDE_BOTTOM, convert_to_unit(plot->hertz, frequency_unit));
    draw_ticks(cairo, area, SIDE_LEFT, convert_to_unit(plot->seconds, time_unit));
    char title[32];
    snprintf(title, sizeof title, "%s / %s", plot->shows_offsets ? "offset" : "frequency",
             frequency_unit.name);
    draw_text(cairo, area.x + area.width / 2.0, area.y + area.height + BOTTOM_MARGIN - TITLE_MARGIN,
              0.5, title);
    snprintf(title, sizeof title, "time / %s", time_unit.name);
    draw_text(cairo, TITLE_MARGIN, TITLE_BASELINE, 0, title);
}

static void draw_colour_bar(cairo_t *cairo, rectangle area, saw_range levels) {
    const rectangle bar = {area.x + area.width + BAR_SPACING, area.y, BAR_WIDTH, area.height};
    for (int y = 0; y < bar.height; y++) {
        set_colour(cairo, map_colour(1 - (y + 0.5) / bar.height));
        fill_rectangle(cairo, bar.x, bar.y + y, BAR_WIDTH, 1);
    }
    set_colour(cairo, FOREGROUND);
    draw_border(cairo, bar);
    draw_ticks(cairo, bar, SIDE_RIGHT, (saw_range){levels.high, levels.low});
    draw_text(cairo, bar.x, TITLE_BASELINE, 0, "dBFS");
}

// Plot area ---------------------------------------------------------------------------------------

static int convert_to_pixel(saw_range range, double value, int pixels, int margin) {
    const double pixel = round(normalise_to_range(range, value) * pixels) + margin;
    return (int)fmin(fmax(pixel, 1), pixels - 1);
}

static void draw_detection(cairo_t *cairo, rectangle area, const saw_spectrogram *plot,
                           const saw_detection *detection) {
    const double low = detection->frequency - detection->bandwidth / 2;
    const double high = detection->frequency + detection->bandwidth / 2;
    const double end = detection->start + detection->duration;
    const int left = convert_to_pixel(plot->hertz, low, area.width, -BOX_MARGIN);
    const int right = convert_to_pixel(plot->hertz, high, area.width, BOX_MARGIN);
    const int top = convert_to_pixel(plot->seconds, detection->start, area.height, -BOX_MARGIN);
    const int bottom = convert_to_pixel(plot->seconds, end, area.height, BOX_MARGIN);
    draw_border(cairo, (rectangle){area.x + left, area.y + top, right - left, bottom - top});
}

// Writes the pixels directly, which is faster than a Cairo operation for each cell.
static void draw_powers(uint32_t *pixels, int image_width, rectangle area,
                        const saw_spectrogram *plot, saw_range levels) {
    for (int line = 0; line < plot->line_count; line++) {
        const float *powers = plot->powers + (size_t)line * (size_t)plot->column_count;
        const int y = area.y + line * plot->line_pixels;
        uint32_t *row = pixels + (size_t)y * (size_t)image_width + area.x;
        for (int column = 0, x = 0; column < plot->column_count; column++) {
            const double fraction = normalise_to_range(levels, 10 * log10f(powers[column]));
            const uint32_t colour = powers[column] > 0 ? map_colour(fraction) : GAP_COLOUR;
            for (int i = 0; i < plot->column_pixels; i++) {
                row[x++] = colour;
            }
        }
        for (size_t i = 1; i < (size_t)plot->line_pixels; i++) {
            memcpy(row + i * (size_t)image_width, row, (size_t)area.width * sizeof *row);
        }
    }
}

static cairo_status_t write_png_bytes(void *output, const unsigned char *data, unsigned bytes) {
    return saw_output_append(output, &(struct iovec){(void *)data, bytes}, 1)
               ? CAIRO_STATUS_WRITE_ERROR
               : CAIRO_STATUS_SUCCESS;
}

int saw_write_spectrogram(const saw_spectrogram *plot, saw_file_output *output) {
    const rectangle area = {LEFT_MARGIN, TOP_MARGIN, plot->column_count * plot->column_pixels,
                            plot->line_count * plot->line_pixels};
    const int width = LEFT_MARGIN + area.width + RIGHT_MARGIN;
    const int height = TOP_MARGIN + area.height + BOTTOM_MARGIN;
    uint32_t *pixels = saw_alloc(output->node, (size_t)width * (size_t)height, sizeof *pixels);
    if (!pixels) {
        return -1;
    }
    for (size_t i = 0; i < (size_t)width * (size_t)height; i++) {
        pixels[i] = BACKGROUND;
    }
    const saw_range levels = choose_levels(plot);
    draw_powers(pixels, width, area, plot, levels);

    cairo_surface_t *surface = cairo_image_surface_create_for_data(
        (unsigned char *)pixels, CAIRO_FORMAT_RGB24, width, height, width * (int)sizeof *pixels);
    cairo_t *cairo = cairo_create(surface);
    cairo_set_line_width(cairo, 1);
    set_colour(cairo, BOX_COLOUR);
    for (size_t i = 0; i < plot->detection_count; i++) {
        draw_detection(cairo, area, plot, &plot->detections[i]);
    }
    DISABLE_LEAK_CHECK();
    select_font(cairo);
    draw_axes(cairo, area, plot);
    draw_colour_bar(cairo, area, levels);
    ENABLE_LEAK_CHECK();

    cairo_status_t status = cairo_status(cairo);
    if (!status) {
        status = cairo_surface_write_to_png_stream(surface, write_png_bytes, output);
    }
    cairo_destroy(cairo);
    cairo_surface_destroy(surface);
    if (status && status != CAIRO_STATUS_WRITE_ERROR) { // a write has recorded its own error
        saw_fail(output->node, "cannot render %s: %s", output->name,
                 cairo_status_to_string(status));
    }
    return status ? -1 : 0;
}
