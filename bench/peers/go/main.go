// The worker for the Go peers. It speaks the protocol that bench/README.md describes.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sys/unix"
)

// The last part of a pause is spun, because the kernel wakes a sleeper late.
const spinNs = 200_000

type job struct {
	library, topology, servers, service, primitive string
	retryNs, holdNs, pauseNs, writeEvery, permits  int64
	names                                          []string
}

// A cycle holds the times asked, granted and released, and whether the grant was shared.
type cycle [4]int64

// now reads CLOCK_MONOTONIC without a system call; package time hides that clock's origin.
//
//go:linkname now runtime.nanotime
func now() int64

// pauseUntil avoids time.Sleep, which rounds up to a millisecond in an idle process.
func pauseUntil(deadline int64) {
	for left := deadline - now(); left > 0; left = deadline - now() {
		if left > spinNs {
			span := unix.NsecToTimespec(left - spinNs)
			_ = unix.Nanosleep(&span, nil) // if interrupted, the loop sleeps again
		}
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func parse(line string) (j job) {
	words := strings.NewReader(line)
	must(fmt.Fscan(words, &j.library, &j.topology, &j.servers, &j.service, &j.primitive,
		&j.retryNs, &j.holdNs, &j.pauseNs, &j.writeEvery, &j.permits))
	j.names = strings.Fields(string(must(io.ReadAll(words))))
	return j
}

func task(ctx context.Context, j job, acquire lock, end int64) (cycles []cycle) {
	for asked := now(); asked < end; asked = now() {
		release, err := acquire(ctx)
		if err != nil && ctx.Err() != nil {
			return append(cycles, cycle{asked})
		}
		check(err)
		granted := now()
		if j.holdNs > 0 {
			pauseUntil(granted + j.holdNs)
		}
		cycles = append(cycles, cycle{asked, granted, now()})
		check(release())
		if j.pauseNs > 0 {
			pauseUntil(now() + j.pauseNs)
		}
	}
	return cycles
}

func run(j job, locks []lock, end int64) [][]cycle {
	logs := make([][]cycle, len(locks))
	var tasks sync.WaitGroup
	for i, acquire := range locks {
		// A context per task, since a shared one would be a mutex that all tasks fight for.
		// It has no deadline, which rueidislock would take for the lock's expiry.
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(time.Duration(end-now()), cancel)
		tasks.Go(func() { logs[i] = task(ctx, j, acquire, end) })
	}
	tasks.Wait()
	return logs
}

func main() {
	log.SetFlags(0)
	logging.Disable()
	input := bufio.NewReader(os.Stdin)
	clients := map[string]client{}
	for {
		line, err := input.ReadString('\n')
		if err == io.EOF {
			return
		}
		j := parse(must(line, err))
		key := fmt.Sprint(j.library, j.servers, j.retryNs)
		if clients[key] == nil {
			clients[key] = connect(j)
		}
		var locks []lock
		for _, name := range j.names {
			locks = append(locks, clients[key](name))
		}
		fmt.Println("ready")
		var end int64
		must(fmt.Sscan(must(input.ReadString('\n')), &end))

		var bytes []byte
		for _, cycles := range run(j, locks, end) {
			for _, times := range cycles {
				for _, field := range times {
					bytes = binary.LittleEndian.AppendUint64(bytes, uint64(field))
				}
			}
		}
		fmt.Println(len(bytes))
		must(os.Stdout.Write(bytes))
	}
}
