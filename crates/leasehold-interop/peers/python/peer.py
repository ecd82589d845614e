"""redis-py's Lock, driven by lines on standard input."""

import sys

import redis


def main() -> None:
    server, key = sys.argv[1:]
    host, port = server.split(":")
    lock = redis.Redis(host=host, port=int(port)).lock(key, timeout=30)
    for line in sys.stdin:
        try:
            if line.strip() == "try":
                answer = "held" if lock.acquire(blocking=False) else "busy"
            else:
                lock.release()
                answer = "done"
        except redis.RedisError as error:
            answer = f"error {error!r}"
        print(answer, flush=True)


if __name__ == "__main__":
    main()
