// The routines that call as fast as they can.
package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	batch   = 250
	burst   = 1000
	parcel  = 4000
	parcels = 4
	timeout = 30 * time.Second
)

// One function serves every timer, so Go allocates no closure.
func nothing() {}

func arm(delay time.Duration) *time.Timer { return time.AfterFunc(delay, nothing) }

func randomDelay(least time.Duration) time.Duration { return least + rand.N(50*time.Second) }

// repeatFor repeats work for a time, and adds up the operations that it reports.
func repeatFor(nanoseconds int64, work func() int) (ops int64) {
	for start := time.Now(); ops == 0 || int64(time.Since(start)) < nanoseconds; {
		ops += int64(work())
	}
	return ops
}

// measure warms up, measures and replies. phase does one thread's work for the given time.
func measure(phase func(thread int, nanoseconds int64) int64) {
	var ops atomic.Int64
	together(func(thread int) { phase(thread, *warmUp) })
	mark("begin")
	together(func(thread int) { ops.Add(phase(thread, *span)) })
	mark("end")
	fmt.Printf("{\"ops\": %d}\n", ops.Load())
}

func steady() {
	patterns := make([]func() int, *threads)
	together(func(thread int) { patterns[thread] = pattern() })
	measure(func(thread int, nanoseconds int64) int64 { return repeatFor(nanoseconds, patterns[thread]) })
}

// pattern arms one goroutine's live timers, and returns what does a batch of operations on them.
func pattern() func() int {
	var ring []*time.Timer
	switch *routine {
	case "churn", "burst":
		arm(timeout - time.Second)
		ring = make([]*time.Timer, burst)
	case "mixed", "swing":
		for range *live {
			ring = append(ring, arm(randomDelay(5*time.Second)))
		}
	default:
		for range *live {
			ring = append(ring, arm(timeout))
		}
	}
	oldest := 0
	return func() int {
		switch *routine {
		case "churn":
			for range batch {
				arm(timeout).Stop()
			}
		case "window":
			next := oldest
			for range batch {
				ring[next].Stop()
				ring[next] = arm(timeout)
				if next++; next == len(ring) {
					next = 0
				}
			}
			oldest = next
		case "reset":
			for range batch {
				ring[rand.N(len(ring))].Reset(timeout)
			}
		case "mixed":
			for range batch {
				index := rand.N(len(ring))
				ring[index].Stop()
				ring[index] = arm(randomDelay(5 * time.Second))
			}
		case "swing":
			for range batch {
				ring[rand.N(len(ring))].Reset(randomDelay(5 * time.Second))
			}
		case "burst":
			armAll(ring)
			stopAll(ring)
			return burst
		default:
			log.Fatal("unknown routine ", *routine)
		}
		return batch
	}
}

func armAll(timers []*time.Timer) {
	for index := range timers {
		timers[index] = arm(timeout)
	}
}

func stopAll(timers []*time.Timer) {
	for index, timer := range timers {
		timer.Stop()
		timers[index] = nil
	}
}

func handoff() {
	armed, empty := make(chan []*time.Timer, parcels+1), make(chan []*time.Timer, parcels)
	for range parcels {
		empty <- make([]*time.Timer, parcel)
	}
	measure(func(thread int, nanoseconds int64) int64 {
		if thread == 1 {
			for timers := <-armed; timers != nil; timers = <-armed {
				stopAll(timers)
				empty <- timers
			}
			return 0
		}
		defer func() { armed <- nil }()
		return repeatFor(nanoseconds, func() int {
			timers := <-empty
			armAll(timers)
			armed <- timers
			return parcel
		})
	})
}

func fill() {
	kept := make([][]*time.Timer, *threads)
	before := liveHeap()
	mark("begin")
	together(func(thread int) {
		timers := make([]*time.Timer, *live)
		for index := range timers {
			timers[index] = arm(randomDelay(time.Second))
		}
		kept[thread] = timers
	})
	mark("end")
	fmt.Printf("{\"ops\": %d, \"heap_bytes\": %d}\n", *threads**live, liveHeap()-before)
	runtime.KeepAlive(kept)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
