"""A list and an index keep the same records."""

# held by: by_id
# held by: in_order
in_order, by_id = [], {}
for number in range(400):
    record = bytearray(1 << 18)
    in_order.append(record)  # stored
    by_id[number] = record  # stored
