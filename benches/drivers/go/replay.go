// Carries out a plan. Its file formats are described in src/plan.
package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	notFired  = math.MinInt64
	notCalled = -1
	upFront   = -1
	patience  = 5 * time.Second
)

type probe struct {
	due, block, spin int64
	cancelled        bool
	fired            atomic.Int64
	timer            *time.Timer
}

type step struct {
	at     int64
	timer  int
	cancel bool
	took   int64
}

var zero time.Time

func now() int64 { return int64(time.Since(zero)) }

// sleepUntil blocks the thread, without the timers that are being measured.
func sleepUntil(at int64) {
	for left := at - now(); left > 0; left = at - now() {
		pause := syscall.NsecToTimespec(left)
		_ = syscall.Nanosleep(&pause, nil) // An interrupted sleep is resumed by the loop.
	}
}

func (p *probe) run() {
	started := now()
	p.fired.Store(started)
	if p.block|p.spin != 0 {
		sleepUntil(started + p.block)
		for now() < started+p.block+p.spin {
		}
	}
}

func (p *probe) arm() { p.timer = time.AfterFunc(time.Duration(p.due-now()), p.run) }

func replay() {
	probes, steps := readPlan()
	runtime.GC()
	zero = time.Now().Add(time.Duration(*lead))
	paced := 0
	for paced < len(steps) && steps[paced].at == upFront {
		paced++
	}
	play(steps[:paced], func(s *step) { probes[s.timer].arm() })
	mark("begin")
	overran := now() > 0
	play(steps[paced:], func(s *step) { s.call(&probes[s.timer]) })
	awaitFires(probes)
	mark("end")
	writeOutcome(probes, steps)
	fmt.Printf("{\"ops\": %d, \"overran\": %t}\n", len(probes), overran)
}

func play(steps []step, do func(*step)) {
	together(func(thread int) {
		for index := range steps {
			if steps[index].timer%*threads == thread {
				do(&steps[index])
			}
		}
	})
}

func (s *step) call(p *probe) {
	sleepUntil(s.at)
	if s.cancel && p.fired.Load() != notFired {
		return
	}
	started := now()
	if s.cancel {
		p.timer.Stop()
	} else {
		p.arm()
	}
	s.took = now() - started
}

func awaitFires(probes []probe) {
	time.Sleep(time.Duration(probes[len(probes)-1].due - now()))
	for index := range probes {
		p := &probes[index]
		for waited := time.Duration(0); p.fired.Load() == notFired && !p.cancelled; waited += 5 * time.Millisecond {
			if waited > patience {
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func readPlan() ([]probe, []step) {
	bytes, err := os.ReadFile(*planPath)
	check(err)
	next := func() int64 {
		word := binary.LittleEndian.Uint64(bytes)
		bytes = bytes[8:]
		return int64(word)
	}
	probes := make([]probe, next())
	for index := range probes {
		p := &probes[index]
		p.due, p.block, p.spin, p.cancelled, _ = next(), next(), next(), next() != 0, next()
		p.fired.Store(notFired)
	}
	steps := make([]step, len(bytes)/(3*8))
	for index := range steps {
		steps[index] = step{next(), int(next()), next() != 0, notCalled}
	}
	return probes, steps
}

func writeOutcome(probes []probe, steps []step) {
	var bytes []byte
	for index := range probes {
		bytes = binary.LittleEndian.AppendUint64(bytes, uint64(probes[index].fired.Load()))
	}
	for _, s := range steps {
		bytes = binary.LittleEndian.AppendUint64(bytes, uint64(s.took))
	}
	check(os.WriteFile(*outcomePath, bytes, 0o600))
}
