import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;

/** Takes a registry's URL and record values in hex, and prints each as a consumer would see it. */
public class ReadAvro {
  public static void main(String[] args) throws Exception {
    var data = new GenericData();
    data.addLogicalTypeConversion(new Conversions.DecimalConversion());
    data.addLogicalTypeConversion(new Conversions.UUIDConversion());
    data.addLogicalTypeConversion(new TimeConversions.DateConversion());
    data.addLogicalTypeConversion(new TimeConversions.TimestampMillisConversion());
    data.addLogicalTypeConversion(new TimeConversions.TimestampMicrosConversion());
    for (int i = 1; i < args.length; i++) {
      var value = ByteBuffer.wrap(HexFormat.of().parseHex(args[i]));
      if (value.get() != 0) throw new Exception("no magic byte in " + args[i]);
      Schema schema;
      try (var answer = URI.create(args[0] + "/schemas/ids/" + value.getInt()).toURL().openStream()) {
        schema = new Schema.Parser().parse(new ObjectMapper().readTree(answer).get("schema").asText());
      }
      var decoder = DecoderFactory.get().binaryDecoder(value.array(), value.position(), value.remaining(), null);
      Object datum = new GenericDatumReader<>(schema, schema, data).read(null, decoder);
      if (!decoder.isEnd()) throw new Exception("bytes follow the value in " + args[i]);
      System.out.println(data.toString(datum));
    }
  }
}
