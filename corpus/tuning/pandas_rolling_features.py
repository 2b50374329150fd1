"""Pandas derives grouped rolling features that a scikit-learn booster is fitted on."""
# family: third-party
# truth: healthy

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor

sales = pd.DataFrame({"shop": np.repeat(np.arange(200), 1500), "sold": np.random.rand(300_000)})
by_shop = sales.groupby("shop")["sold"]
for days in (7, 14, 28, 56):
    sales[f"lag_{days}"] = by_shop.shift(days)
    sales[f"mean_{days}"] = by_shop.rolling(days).mean().droplevel(0)
sales = sales.dropna()
booster = GradientBoostingRegressor(n_estimators=12, max_features=2, subsample=0.5)
print(booster.fit(sales.drop(columns="sold"), sales["sold"]).train_score_[-1])
