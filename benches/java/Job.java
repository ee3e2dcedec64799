import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Supplier;

/** The runner's request, and the threads that carry it out. The protocol is in src/job.rs. */
final class Job {
    interface Work {
        /** Returns the operations done. */
        long on(int thread) throws Exception;
    }

    final int threads;
    private final Map<String, String> flags = new HashMap<>();
    private final ExecutorService callers;

    Job(String[] arguments) {
        for (String argument : arguments) {
            String[] parts = argument.substring("--".length()).split("=", 2);
            flags.put(parts[0], parts[1]);
        }
        threads = (int) number("threads");
        callers = Executors.newFixedThreadPool(threads);
    }

    String text(String flag) {
        return flags.get(flag);
    }

    long number(String flag) {
        return Long.parseLong(text(flag));
    }

    void perform(Supplier<Timers> start) {
        try {
            System.out.println(switch (text("workload")) {
                case "expiry", "sparse", "sparse-fine", "slow-task", "idle", "heartbeats-10k", "heartbeats-100k" ->
                    Replay.perform(this, start.get());
                case "fill", "fill-warm" -> Cost.fill(this, start.get());
                case "handoff" -> Cost.handoff(this, start.get());
                case "shutdown" -> Cost.shutdown(this, start);
                default -> Cost.steady(this, start.get());
            });
            System.exit(0);
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    /** Runs the work on every calling thread, and adds up the operations. */
    long together(Work work) throws Exception {
        List<Callable<Long>> parts = new ArrayList<>();
        for (int thread = 0; thread < threads; thread++) {
            int index = thread;
            parts.add(() -> work.on(index));
        }
        long ops = 0;
        for (Future<Long> part : callers.invokeAll(parts)) {
            ops += part.get();
        }
        return ops;
    }

    /** Tells the runner that a point is reached, and waits until it has read its meters. */
    static void mark(String point) throws Exception {
        System.out.println(point);
        if (System.in.read() < 0) {
            throw new IllegalStateException("the runner has gone");
        }
    }
}
