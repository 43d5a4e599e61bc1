"""Networks as C99: the source, its header and its known answers, and the source read back for a proof."""
