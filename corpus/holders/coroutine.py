"""A coroutine keeps every message."""

# held by: inbox
import asyncio


async def listen():
    inbox = []
    for _ in range(400):
        inbox.append(bytearray(1 << 18))  # stored
        await asyncio.sleep(0)


asyncio.run(listen())
