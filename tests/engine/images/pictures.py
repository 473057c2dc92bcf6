"""Small pictures, and the files and chat parts that hold them."""

import base64
import io

import numpy as np
from PIL import Image


def picture(width, height, seed=0):
    """Smooth blotches under some noise, so that a shift, a flip or another filter changes every patch."""
    random = np.random.default_rng(seed)
    blotches = Image.fromarray(random.integers(0, 200, (5, 6, 3), np.uint8)).resize((width, height))
    return Image.fromarray(np.asarray(blotches) + random.integers(0, 50, (height, width, 3), np.uint8))


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def encoded(image):
    return base64.b64encode(image if isinstance(image, bytes) else saved(image)).decode()


def data_url(image):
    return f"data:image/png;base64,{encoded(image)}"


def part(content):
    if isinstance(content, str):
        return {"type": "text", "text": content}
    return (
        content
        if isinstance(content, dict)
        else {"type": "image_url", "image_url": {"url": data_url(content)}}
    )


def user(*contents):
    return {"role": "user", "content": list(map(part, contents))}


WIDE, TALL, SMALL = picture(90, 50, seed=1), picture(37, 81, seed=2), picture(9, 9, seed=3)
