# Detects the sensors in a wide band around 433.92 MHz, and extracts each transmission for rtl_433,
# whose default bandwidth is only 250 kHz. rtl_433 reads the sample rate from the file name.
#
#   bandsaw run sensors_433.yaml input=band.sigmf-meta [output=DIR/] | jq --unbuffered -r .file |
#       while read -r meta; do rtl_433 -F json -r "cf32:${meta%meta}data"; done
vars:
  input:
  output: sensors/
blocks:
  recording: {type: file_source, path: "${input}"}
  spectrum:  {type: spectrum, oversample: 2, average: 4}
  detect:    {type: detect}
  extract:   {type: extract, min_rate: 250k}
  sink:      {type: signal_sink, path: "${output}", print: json}
connect:
  - recording -> spectrum -> detect -> extract.signals -> sink
  - recording -> extract.in
