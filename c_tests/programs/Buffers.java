// Compresses direct buffers, which come from malloc, on several threads.
import java.nio.ByteBuffer;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import java.util.zip.Deflater;

public class Buffers {
    static long checksum(int seed) {
        Random random = new Random(seed);
        ByteBuffer input = ByteBuffer.allocateDirect(1 + random.nextInt(100_000));
        while (input.hasRemaining()) input.put((byte) random.nextInt(16));
        ByteBuffer output = ByteBuffer.allocateDirect(input.capacity() + 100);
        Deflater deflater = new Deflater();
        deflater.setInput(input.flip());
        deflater.finish();
        deflater.deflate(output);
        deflater.end();
        CRC32 crc = new CRC32();
        crc.update(output.flip());
        return crc.getValue();
    }

    public static void main(String[] arguments) {
        System.out.println(IntStream.range(0, 400).parallel().mapToLong(Buffers::checksum).sum());
    }
}
