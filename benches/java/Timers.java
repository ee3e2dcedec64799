/** A subject on the JVM. Neither has a reset, so a timer is moved by cancelling and arming it. */
interface Timers {
    /** Arms a timer that does nothing. One task serves them all, so no closure is allocated. */
    Object arm(long delayNanos);

    /** Makes, ahead of time, what {@link #arm(long, Object)} takes. */
    Object task(Runnable work);

    Object arm(long delayNanos, Object task);

    void cancel(Object handle);
}
