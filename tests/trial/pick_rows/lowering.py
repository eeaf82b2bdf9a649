def build(g, x, flags, *, columns):
    rows = g.where_true(flags.to(bool))
    return [x.take(rows).take(list(columns), axis=1), rows]
