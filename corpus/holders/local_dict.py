"""A function keeps a reply for each request."""


# held by: replies
def serve():
    replies = {}
    for request in range(400):
        reply = b"x" * (1 << 18)
        replies[f"/users/{request}"] = reply  # stored


serve()
