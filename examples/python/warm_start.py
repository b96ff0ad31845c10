"""Usage: python warm_start.py examples/recsys/old examples/recsys/new warm/model.ckpt"""

import sys

import tensorgraft as tg

old, new, output = sys.argv[1:]
source = tg.open(old).rename_prefix("dnn/", "tower/")
plan = tg.graft(source, into=new, resize="*embedding_weights", exclude="tower/layer_2/*")
print(plan)
plan.save(output)

table = tg.open(output)["input_layer/user_embedding/embedding_weights"]
print(table, "has the old row", table[99, :2], "and the new row", table[100, :2])
