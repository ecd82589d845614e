package main

import (
	"context"
	"log"
	"math"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	redsyncrueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

// The default of ten connections for each core would make tasks queue for one.
const poolSize = 256

// A lock waits until it is granted or the context ends.
type lock func(context.Context) (release func() error, err error)

type client func(name string) lock

func connect(j job) client {
	servers := strings.Split(j.servers, ",")
	rueidisOption := rueidis.ClientOption{InitAddress: servers}
	if j.topology == "sentinel" {
		rueidisOption.Sentinel.MasterSet = j.service
	}
	switch j.library {
	case "redsync":
		return redsyncClient(j, goRedisPools(j, servers)...)
	case "redsync-rueidis":
		adapter := rueidiscompat.NewAdapter(must(rueidis.NewClient(rueidisOption)))
		return redsyncClient(j, redsyncrueidis.NewPool(adapter))
	case "rueidislock":
		return rueidislockClient(rueidisOption)
	}
	log.Fatalf("unknown library %q", j.library)
	return nil
}

func goRedisPools(j job, servers []string) (pools []redsyncredis.Pool) {
	add := func(options redis.UniversalOptions) {
		options.PoolSize = poolSize
		pools = append(pools, goredis.NewPool(redis.NewUniversalClient(&options)))
	}
	switch j.topology {
	case "sentinel":
		add(redis.UniversalOptions{Addrs: servers, MasterName: j.service})
	case "cluster":
		add(redis.UniversalOptions{Addrs: servers, IsClusterMode: true})
	default:
		for _, server := range servers {
			add(redis.UniversalOptions{Addrs: []string{server}})
		}
	}
	return pools
}

func redsyncClient(j job, pools ...redsyncredis.Pool) client {
	locks := redsync.New(pools...)
	// By default Lock gives up after 32 tries; every contender here waits.
	options := []redsync.Option{redsync.WithTries(math.MaxInt)}
	if j.retryNs > 0 {
		options = append(options, redsync.WithRetryDelay(time.Duration(j.retryNs)))
	}
	return func(name string) lock {
		mutex := locks.NewMutex(name, options...)
		release := func() error {
			_, err := mutex.Unlock()
			return err
		}
		return func(ctx context.Context) (func() error, error) {
			return release, mutex.LockContext(ctx)
		}
	}
}

func rueidislockClient(option rueidis.ClientOption) client {
	locker := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   option,
		KeyMajority:    1,
		NoLoopTracking: true,
		// This is its request timeout. The default of 20 ms would strand tasks under load.
		TryNextAfter: time.Second,
	}))
	return func(name string) lock {
		return func(ctx context.Context) (func() error, error) {
			_, cancel, err := locker.WithContext(ctx, name)
			return func() error { cancel(); return nil }, err
		}
	}
}
