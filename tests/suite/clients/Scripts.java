import java.lang.reflect.Field;
import java.util.concurrent.atomic.LongAdder;
import org.apache.sysds.utils.GPUStatistics;
import org.apache.sysds.utils.Statistics;

/** Moves SystemDS's real counters as three scripts on a GPU would, with SystemDS's own resets between them. */
public class Scripts {
    public static void main(String[] arguments) throws Exception {
        GPUStatistics.cudaInitTime = 2_000_000_000L;
        GPUStatistics.cudaLibrariesInitTime.add(500_000_000L);
        for (int amount : new int[] {500, 600, 7}) {
            for (Field field : GPUStatistics.class.getFields()) {
                if (!field.getName().endsWith("InitTime")) {
                    ((LongAdder) field.get(null)).add(amount);
                }
            }
            if (amount != 600) {
                GPUStatistics.setNoOfExecutedGPUInst(amount);
                Statistics.maintainCPHeavyHitters("gpu_\"r'\\", 250_000_000L);
            }
            // The second script is over before any poll can see it.
            if (amount == 500) {
                System.in.read();
            }
            if (amount != 7) {
                Statistics.resetNoOfExecutedJobs();
                Statistics.reset();
            }
        }
        System.out.println(GPUStatistics.cudaToDevCount + " " + GPUStatistics.cudaSparseToDenseCount);
        System.out.println(System.currentTimeMillis());
    }
}
