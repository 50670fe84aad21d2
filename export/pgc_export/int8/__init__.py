"""int8 for a CPU: linear layers, convolutions, long attention, and the choice among them."""

# Without VNNI, x86 adds pairs of products in 16 bits. Signed factors up to 64 cannot overflow that.
LARGEST_FACTOR = 64
