"""The benchmark: tensorgraft, its peers and the machine's floor, interleaved in one run."""
