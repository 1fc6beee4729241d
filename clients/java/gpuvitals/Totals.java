package gpuvitals;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.atomic.LongAdder;

/** SystemDS's statistics since the JVM began. SystemDS itself resets most of them before each script. */
final class Totals {
    private final Map<String, LastingAdder> adders = new LinkedHashMap<>();
    /** The init times. CUDA starts once, so the 0 after a reset is no news. */
    private final Map<Field, Long> gauges = new HashMap<>();
    private final Method executedGetter;
    private final HeavyHitters heavyHitters;
    private int lastExecuted;
    private long executed;

    Totals(Class<?> statistics) throws ReflectiveOperationException {
        // Before SystemML 1.2 the fields have other names, which the daemon would refuse.
        statistics.getField("cudaAllocReuseCount");
        executedGetter = statistics.getMethod("getNoOfExecutedGPUInst");
        heavyHitters = new HeavyHitters(statistics);
        for (Field field : statistics.getFields()) {
            if (!Modifier.isStatic(field.getModifiers())) {
                continue;
            }
            if (field.getName().endsWith("InitTime")) {
                gauges.put(field, 0L);
            } else if (field.getType() == LongAdder.class) {
                LastingAdder adder = new LastingAdder();
                LongAdder original = (LongAdder) field.get(null);
                field.set(null, adder);
                adder.add(original.sum());
                adders.put(field.getName(), adder);
            }
        }
    }

    /** Reads what can only be watched from outside. */
    synchronized void poll() throws ReflectiveOperationException {
        for (Map.Entry<Field, Long> gauge : gauges.entrySet()) {
            long nanoseconds = ((Number) gauge.getKey().get(null)).longValue();
            if (nanoseconds > 0) {
                gauge.setValue(nanoseconds);
            }
        }
        int now = (Integer) executedGetter.invoke(null);
        // The count has 32 bits, and may wrap into negative numbers.
        boolean wasReset = Integer.compareUnsigned(now, lastExecuted) < 0;
        executed += Integer.toUnsignedLong(wasReset ? now : now - lastExecuted);
        lastExecuted = now;
        heavyHitters.poll();
    }

    synchronized String asJsonMembers() throws ReflectiveOperationException {
        poll();
        StringJoiner fields = new StringJoiner(",", "\"gpu_statistics\":{", "}");
        fields.add("\"executedGpuInstructions\":" + executed);
        gauges.forEach((field, nanoseconds) -> fields.add(Daemon.name(field.getName()) + ":" + nanoseconds));
        adders.forEach((name, adder) -> fields.add(Daemon.name(name) + ":" + adder.total()));
        return fields + ",\"instructions\":" + heavyHitters.asJson();
    }

    /** Stands in for one of SystemDS's adders. It acts the same, and remembers what a reset takes away. */
    private static final class LastingAdder extends LongAdder {
        private static final long serialVersionUID = 1;
        private long earlier;

        @Override
        public void reset() {
            sumThenReset();
        }

        @Override
        public synchronized long sumThenReset() {
            long sum = super.sumThenReset();
            earlier += sum;
            return sum;
        }

        synchronized long total() {
            return Math.max(0, earlier + sum());
        }
    }
}
