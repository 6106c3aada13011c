package engine

import "time"

func (u *upstream) publish(now time.Time) { u.news = now }
