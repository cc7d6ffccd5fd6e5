"""Runs GNU Radio flowgraphs for a test: reads one JSON request per line, and replies to each."""

import json
import sys
import time

import numpy as np
import pmt
from gnuradio import blocks, gr, zeromq

TIMEOUT_MS = 20


def create_zmq_block(name, request):
    keys = {"key": request["key"]} if request.get("key") else {}
    size, address = gr.sizeof_gr_complex, request["address"]
    return getattr(zeromq, name)(size, 1, address, TIMEOUT_MS, request["tags"], -1, **keys)


def create_tag(offset, key, value):
    if key == "rx_time":
        value = pmt.make_tuple(pmt.from_uint64(value[0]), pmt.from_double(value[1]))
    value = value if isinstance(value, pmt.pmt_base) else pmt.to_pmt(value)
    return gr.tag_utils.python_to_tag((offset, pmt.intern(key), value, pmt.intern("radio")))


def create_tags_of_every_type():
    vectors = [np.ones(3, dtype) for dtype in ["u1", "i2", "i4", "f4", "f8", "c8", "c16"]]
    values = [True, None, "text", 7, 2**40, 1j, (1, (2.0,)), {"a": {"b": 1}}, [1, "x"], *vectors]
    values.append(pmt.cons(pmt.PMT_T, pmt.from_uint64(1)))
    return [create_tag(777 * index, "other", value) for index, value in enumerate(values)]


def create_sender_graph(request):
    samples = np.fromfile(request["path"], np.complex64)
    tags = [create_tag(*tag) for tag in request["radio_tags"]] + create_tags_of_every_type()
    graph, sink = gr.top_block(), create_zmq_block(request["send"] + "_sink", request)
    graph.connect(blocks.vector_source_c(samples, tags=tags), sink)
    graph.is_lossy = request["send"] == "pub"
    return graph


def receive_samples(request):
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    source = create_zmq_block(request["receive"] + "_source", request)
    graph.connect(source, sink)
    graph.start()
    deadline = time.monotonic() + request["timeout"]
    while len(sink.data()) < request["count"] and time.monotonic() < deadline:
        time.sleep(0.03)
    graph.stop()
    graph.wait()
    np.array(sink.data(), np.complex64).tofile(request["path"])
    return [[t.offset, pmt.to_python(t.key), pmt.to_python(t.value)] for t in sink.tags()]


def main():
    print("ready", flush=True)
    graphs = []  # referenced, so that their sockets stay open
    for line in sys.stdin:
        request, reply = json.loads(line), None
        if "send" in request:
            graphs.append(create_sender_graph(request))
        elif "start" in request:
            # A PUB Sink does not report subscriptions, so there is no condition to wait for.
            time.sleep(0.8 * graphs[-1].is_lossy)
            graphs[-1].start()
        else:
            reply = receive_samples(request)
        print(json.dumps(reply), flush=True)


main()
