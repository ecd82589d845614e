// Command redsync is redsync's mutex, driven by lines on standard input.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	pools "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

func main() {
	var servers []pools.Pool
	for server := range strings.SplitSeq(os.Args[1], ",") {
		servers = append(servers, goredis.NewPool(redis.NewClient(&redis.Options{Addr: server})))
	}
	mutex := redsync.New(servers...).NewMutex(os.Args[2], redsync.WithExpiry(30*time.Second))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		answer, err := obey(mutex, lines.Text())
		if err != nil {
			answer = fmt.Sprintf("error %q", err)
		}
		fmt.Println(answer)
	}
}

func obey(mutex *redsync.Mutex, order string) (string, error) {
	if order != "try" {
		if released, err := mutex.Unlock(); !released {
			return "", errors.Join(errors.New("not released"), err)
		}
		return "done", nil
	}
	var taken *redsync.ErrTaken
	err := mutex.TryLock()
	if errors.As(err, &taken) || errors.Is(err, redsync.ErrFailed) {
		return "busy", nil
	}
	return "held", err
}
