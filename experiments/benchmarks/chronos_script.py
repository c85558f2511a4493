"""What `exf forecast FILE --horizon N` does, as a user of Chronos-2 would write it.

python chronos_script.py MODEL FILE N
"""

import sys

if __name__ == "__main__":
    import pandas as pd
    from chronos import BaseChronosPipeline

    model, file, horizon = sys.argv[1:]
    pipeline = BaseChronosPipeline.from_pretrained(model, device_map="cpu")
    frame = pd.read_csv(file, parse_dates=["timestamp"])
    forecast = pipeline.predict_df(frame, id_column="id", prediction_length=int(horizon))
    forecast.to_csv(sys.stdout, index=False)
