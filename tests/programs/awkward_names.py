"""Grows at a line whose file, op and text would each break a careless format."""

import os

import tensorflow as tf

NAME = "</script><img src=x onerror=alert(1)>"
SOURCE = f"""
def grow(kept):
    for step in range(200):
        +len(kept); kept.append(fill(float(step)))  # {NAME} ; "a,b" \\n \x1b[2J
"""


def fill(step):
    return tf.fill([512, 512], step)


fill.__name__ = NAME
compiled = tf.function(fill, autograph=False)
scope = {"fill": compiled.get_concrete_function(tf.TensorSpec([]))}
os.makedirs("x<", exist_ok=True)
path = 'x</script><img src=x onerror=alert(1)>;"a\\b".py'
with open(path, "w") as file:
    file.write(SOURCE)
exec(compile(SOURCE, os.path.abspath(path), "exec"), scope)
scope["grow"].__code__ = scope["grow"].__code__.replace(co_name=NAME)
scope["grow"]([])
