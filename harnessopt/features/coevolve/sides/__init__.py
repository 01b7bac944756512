"""What may change beside the harness, one file each."""
