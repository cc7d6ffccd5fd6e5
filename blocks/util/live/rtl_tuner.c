#include "blocks/util/live/rtl_tuner.h"

#include <glib.h>
#include <math.h>

static const int16_t e4000_steps[] = {-10, 15,  40,  65,  90,  115, 140,
                                      165, 190, 215, 240, 290, 340, 420};
static const int16_t fc0012_steps[] = {-99, -40, 71, 179, 192};
static const int16_t fc0013_steps[] = {-99, -73, -65, -63, -60, -58, -54, 58,  61,  63,  65, 67,
                                       68,  70,  71,  179, 181, 182, 184, 186, 188, 191, 197};
static const int16_t fc2580_steps[] = {0};
static const int16_t r82xx_steps[] = {0,   9,   14,  27,  37,  77,  87,  125, 144, 157,
                                      166, 197, 207, 229, 254, 280, 297, 328, 338, 364,
                                      372, 386, 402, 421, 434, 439, 445, 480, 496};

// In the order of librtlsdr's enum. The RTL-SDR Blog V4 has an upconverter before its R828D.
static const saw_rtl_tuner tuners[] = {
    {"E4000", 52e6, 2200e6, e4000_steps, G_N_ELEMENTS(e4000_steps), false, true},
    {"FC0012", 22e6, 1100e6, fc0012_steps, G_N_ELEMENTS(fc0012_steps), false, true},
    {"FC0013", 22e6, 1100e6, fc0013_steps, G_N_ELEMENTS(fc0013_steps), true, true},
    {"FC2580", 146e6, 924e6, fc2580_steps, G_N_ELEMENTS(fc2580_steps), true, true},
    {"R820T", 24e6, 1766e6, r82xx_steps, G_N_ELEMENTS(r82xx_steps), true, false},
    {"R828D", 0, 1766e6, r82xx_steps, G_N_ELEMENTS(r82xx_steps), true, false},
};

const saw_rtl_tuner *saw_get_rtl_tuner(uint32_t type) {
    return type >= 1 && type <= G_N_ELEMENTS(tuners) ? &tuners[type - 1] : NULL;
}

const saw_rtl_tuner *saw_find_rtl_tuner(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(tuners); i++) {
        if (g_strcmp0(tuners[i].name, name) == 0) {
            return &tuners[i];
        }
    }
    return NULL;
}

saw_rtl_gain saw_select_rtl_gain(const saw_rtl_tuner *tuner, double gain, int resolution) {
    // A request above the highest step gives an R820T a lower gain.
    int requested = MIN((int)lround(10 * gain), tuner->gain_steps[tuner->gain_step_count - 1]);
    if (tuner->rounds_gain_up) {
        requested -= requested % resolution;
    }
    size_t index = 0;
    while (index + 1 < tuner->gain_step_count &&
           (tuner->gain_steps[index] < requested ||
            (!tuner->rounds_gain_up && tuner->gain_steps[index] % resolution))) {
        index++;
    }
    const int actual = tuner->gain_steps[index];
    return (saw_rtl_gain){tuner->rounds_gain_up ? requested : actual, actual};
}
