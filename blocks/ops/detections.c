#include "blocks/ops/detections.h"

#include <bandsaw/metadata.h>

int saw_check_signal_inputs(const saw_setup *setup) {
    const saw_stream *signals = &setup->inputs[1];
    if (setup->inputs[0].type == SAW_PACKETS) {
        return saw_fail(setup->node, "port 'in' receives packets; connect a sample stream to it");
    }
    if (signals->type != SAW_PACKETS || !saw_get_power_spectrum(signals)) {
        return saw_fail(setup->node, "port 'signals' requires the output of a detect block");
    }
    return 0;
}

void saw_append_detections(GArray *detections, const saw_io *io) {
    SAW_FOR_EACH_PACKET(packet, io->inputs[1]) {
        if (packet->last) {
            g_array_append_vals(detections, &packet->signal, 1);
        }
    }
}
