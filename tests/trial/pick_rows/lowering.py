"""NonZero and Gather."""


def build(g, x, flags, *, columns, scales, take):
    rows = g.where_true(flags.to(bool) if take == "set" else ~flags.to(bool))
    return [x.take(rows).take(list(columns), axis=1) * list(scales), rows]
