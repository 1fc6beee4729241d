package gpuvitals;

import java.lang.instrument.Instrumentation;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/** Pushes SystemDS's GPU statistics to gpuvitals. No error of its own reaches the application. */
public final class Agent {
    private static final String[] PACKAGES = {"org.apache.sysds.utils.", "org.apache.sysml.utils."};
    private static final long POLL_MILLIS = 50;
    private static final long SEARCH_MILLIS = 1000;
    private static final long EXIT_MILLIS = 1000;
    private static final Set<Class<?>> WARNED = new HashSet<>();

    private final Instrumentation instrumentation;
    private final Daemon daemon;
    private final CountDownLatch exiting = new CountDownLatch(1);
    private volatile Totals totals;

    private Agent(Instrumentation instrumentation, Daemon daemon) {
        this.instrumentation = instrumentation;
        this.daemon = daemon;
    }

    public static void premain(String options, Instrumentation instrumentation) {
        harmless("cannot start", () -> new Agent(instrumentation, new Daemon(options)).start());
    }

    private void start() throws ReflectiveOperationException {
        // Attaching before main() runs misses nothing.
        for (String name : PACKAGES) {
            if (ClassLoader.getSystemResource(name.replace('.', '/') + "GPUStatistics.class") != null) {
                totals = new Totals(Class.forName(name + "GPUStatistics", true, ClassLoader.getSystemClassLoader()));
            }
        }
        background("gpuvitals-poll", this::poll);
        Thread pusher = background("gpuvitals-push", this::push);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> harmless("cannot end the run", () -> {
            exiting.countDown();
            pusher.join(EXIT_MILLIS);
        })));
    }

    /** Has a thread of its own, so that it sees resets while a push hangs. */
    private void poll() throws InterruptedException {
        while (!exiting.await(totals == null ? SEARCH_MILLIS : POLL_MILLIS, TimeUnit.MILLISECONDS)) {
            harmless("cannot read the statistics", () -> {
                if (isAttached()) {
                    totals.poll();
                }
            });
        }
    }

    private void push() throws InterruptedException {
        for (boolean isFinal = false; !isFinal; ) {
            // The first push comes early, so that Prometheus sees the counters before they rise.
            isFinal = exiting.await(daemon.hasTried() ? daemon.intervalMillis : POLL_MILLIS, TimeUnit.MILLISECONDS);
            boolean ends = isFinal;
            harmless("cannot push to " + daemon.url, () -> {
                if (ends ? isAttached() : totals != null) {
                    daemon.push(totals.asJsonMembers(), ends);
                }
            });
        }
    }

    /** Spark loads an application's jars late, with a class loader of its own. */
    private synchronized boolean isAttached() throws ReflectiveOperationException {
        if (totals == null) {
            for (Class<?> loaded : instrumentation.getAllLoadedClasses()) {
                for (String name : PACKAGES) {
                    if (totals == null && loaded.getName().equals(name + "Statistics")) {
                        totals = new Totals(Class.forName(name + "GPUStatistics", true, loaded.getClassLoader()));
                    }
                }
            }
        }
        return totals != null;
    }

    private interface Step {
        void run() throws Exception;
    }

    private static Thread background(String name, Step step) {
        Thread thread = new Thread(() -> harmless("has stopped", step), name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    /** Logs the first error of each kind. */
    private static void harmless(String problem, Step step) {
        try {
            step.run();
        } catch (Exception | LinkageError error) {
            synchronized (WARNED) {
                if (WARNED.add(error.getClass())) {
                    System.err.println("gpuvitals: " + problem + " (" + error + "); the application goes on");
                }
            }
        }
    }
}
