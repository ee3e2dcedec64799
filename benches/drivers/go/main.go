// Go's time.AfterFunc as a subject. The protocol is described in src/job.rs.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
)

var (
	_           = flag.String("subject", "go", "always go")
	routine     = flag.String("routine", "", "what to do")
	threads     = flag.Int("threads", 1, "calling goroutines")
	live        = flag.Int("live", 0, "live timers per goroutine")
	_           = flag.Int64("tick-ns", 0, "unused: Go's timers have no tick")
	warmUp      = flag.Int64("warm-up-ns", 0, "length of the warm-up")
	span        = flag.Int64("span-ns", 0, "length of the measured loop")
	lead        = flag.Int64("lead-ns", 0, "time allowed for up-front steps")
	planPath    = flag.String("plan", "", "plan to replay")
	outcomePath = flag.String("outcome", "", "where its outcome goes")

	input = bufio.NewReader(os.Stdin)
)

func main() {
	flag.Parse()
	switch *routine {
	case "replay":
		replay()
	case "fill":
		fill()
	case "handoff":
		handoff()
	default:
		steady()
	}
}

// mark tells the runner that a point is reached, and waits until it has read its meters.
func mark(point string) {
	fmt.Println(point)
	_, err := input.ReadString('\n')
	check(err)
}

// together runs work on every calling goroutine and waits for them all.
func together(work func(thread int)) {
	var group sync.WaitGroup
	for thread := range *threads {
		group.Add(1)
		go func() {
			defer group.Done()
			work(thread)
		}()
	}
	group.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
