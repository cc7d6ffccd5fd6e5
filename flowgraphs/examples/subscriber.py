"""Prints a summary of each message of one channel: subscriber.py ADDRESS FREQUENCY_IN_HZ"""

import json
import sys

import numpy as np
import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1])
socket.subscribe(f"ch/{sys.argv[2]}/")
header = {"end": False}
while not header["end"]:
    topic, header_json, data = socket.recv_multipart()
    header, samples = json.loads(header_json), np.frombuffer(data, np.complex64)
    print(header["sample_start"], len(samples), "samples, peak", abs(samples).max(initial=0))
