import java.util.concurrent.ThreadLocalRandom;

/** One thread's live timers, and the patterns of calls that it makes on them. */
final class Ring {
    static final long SECOND = 1_000_000_000;
    static final long TIMEOUT = 30 * SECOND;
    private static final int BATCH = 250;

    private final Timers timers;
    private final String pattern;
    private final Object[] handles;
    private int oldest;

    Ring(Timers timers, String pattern, int live) {
        this.timers = timers;
        this.pattern = pattern;
        if (pattern.equals("churn") || pattern.equals("repeat")) {
            timers.arm(TIMEOUT - SECOND);
            handles = new Object[0];
            return;
        }
        handles = new Object[live];
        boolean random = pattern.equals("mixed") || pattern.equals("swing");
        for (int index = 0; index < live; index++) {
            handles[index] = timers.arm(random ? randomDelay(5) : TIMEOUT);
        }
    }

    /** A delay of the given seconds and up to 50 more. */
    static long randomDelay(int leastSeconds) {
        return leastSeconds * SECOND + 50 * below(SECOND);
    }

    /** A random number below the bound, without dividing. */
    private static long below(long bound) {
        return (Integer.toUnsignedLong(ThreadLocalRandom.current().nextInt()) * bound) >>> 32;
    }

    static void armAll(Timers timers, Object[] handles) {
        for (int index = 0; index < handles.length; index++) {
            handles[index] = timers.arm(TIMEOUT);
        }
    }

    static void cancelAll(Timers timers, Object[] handles) {
        for (int index = 0; index < handles.length; index++) {
            timers.cancel(handles[index]);
            handles[index] = null;
        }
    }

    /** Does some operations, and returns how many. */
    long batch() {
        switch (pattern) {
            case "churn" -> {
                for (int op = 0; op < BATCH; op++) {
                    timers.cancel(timers.arm(TIMEOUT));
                }
            }
            case "repeat" -> {
                for (int op = 0; op < BATCH; op++) {
                    timers.cancel(timers.repeat(TIMEOUT));
                }
            }
            case "window" -> {
                int next = oldest;
                for (int op = 0; op < BATCH; op++) {
                    replace(next, TIMEOUT);
                    next = next + 1 == handles.length ? 0 : next + 1;
                }
                oldest = next;
            }
            case "reset", "mixed", "swing" -> {
                boolean fixed = pattern.equals("reset");
                for (int op = 0; op < BATCH; op++) {
                    replace((int) below(handles.length), fixed ? TIMEOUT : randomDelay(5));
                }
            }
            default -> throw new IllegalArgumentException("unknown workload " + pattern);
        }
        return BATCH;
    }

    private void replace(int index, long delay) {
        timers.cancel(handles[index]);
        handles[index] = timers.arm(delay);
    }
}
